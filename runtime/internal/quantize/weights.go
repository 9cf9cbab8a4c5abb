package quantize

import (
	"context"
	"math"

	"golang.org/x/sys/cpu"

	"github.com/ortlane/ortlane/runtime/tensor"
)

const (
	largestCode = 127
	middleCode  = 128 // stands for 0 in an unsigned byte
)

// weightType returns the type of weights for which ORT's kernel on this processor is exact. Both
// types give the same answers. Signed ones are faster with VNNI, but an x86 without it adds their
// products in 16 bits, which saturate. ORT prefers AVX-512 without VNNI to AVX with it.
func weightType() tensor.Type {
	if cpu.X86.HasAVX512VNNI || cpu.X86.HasAVXVNNI && !cpu.X86.HasAVX512F {
		return tensor.Int8
	}
	return tensor.Uint8
}

// zeroCode returns the byte that stands for 0.
func zeroCode(typ tensor.Type) byte {
	if typ == tensor.Uint8 {
		return middleCode
	}
	return 0
}

// quantized is a matrix in bytes.
type quantized struct {
	typ      tensor.Type
	finite   bool // otherwise it stays in float32, and the rest is not set
	location string
	scales   []float32 // of the columns
}

// tileWidth is how many columns are read together: a cache line of each row.
const tileWidth = 16

func (q *quantized) fill(ctx context.Context, w matrix, storage Storage) error {
	value, err := storage.Read(w.tensor)
	if err != nil {
		return err
	}
	weights, err := tensor.Data[float32](value)
	if err != nil {
		return err
	}
	rows, columns := w.rows(), w.columns()
	codes, scales, buffer := make([]byte, len(weights)), make([]float32, columns), make([]float32, tileWidth*rows)
	for first := 0; first < columns; first += tileWidth {
		if err := ctx.Err(); err != nil {
			return err
		}
		width := min(tileWidth, columns-first)
		tile := buffer[:width*rows]
		w.readColumns(tile, weights, first)
		rotate(tile, blockSize(rows))
		for j := range width {
			scale, finite := scaleToCodes(tile[j*rows:][:rows])
			if !finite {
				return nil
			}
			scales[first+j] = scale
		}
		writeColumns(codes, tile, rows, first, zeroCode(q.typ))
	}
	q.finite, q.scales = true, scales
	q.location, err = storage.Write(ctx, codes)
	return err
}

// readColumns fills tile with the columns from first on, one after another.
func (w matrix) readColumns(tile, weights []float32, first int) {
	rows, columns := w.rows(), w.columns()
	if w.transposed {
		copy(tile, weights[first*rows:])
		return
	}
	width := len(tile) / rows
	for i := range rows {
		for j, v := range weights[i*columns+first:][:width] {
			tile[j*rows+i] = v
		}
	}
}

// scaleToCodes divides column by the scale at which its largest element takes the largest code.
func scaleToCodes(column []float32) (scale float32, finite bool) {
	var bits uint32 // Those of floats without a sign are in their order, with infinity and NaN last.
	for _, v := range column {
		bits = max(bits, math.Float32bits(v)&math.MaxInt32)
	}
	peak := max(math.Float32frombits(bits), leastPeak)
	factor := largestCode / peak
	for i := range column {
		column[i] *= factor
	}
	return peak / largestCode, peak <= math.MaxFloat32
}

// writeColumns rounds tile into the columns of codes from first on.
func writeColumns(codes []byte, tile []float32, rows, first int, zero byte) {
	columns, width := len(codes)/rows, len(tile)/rows
	for i := range rows {
		row := codes[i*columns+first:][:width]
		for j := range row {
			row[j] = byte(int32(tile[j*rows+i]+(middleCode+0.5))) - middleCode + zero // A positive number is rounded down.
		}
	}
}
