package jsonl

import (
	"bufio"
	"fmt"
	"io"
	"math"
	"strconv"
	"strings"
	"unicode"

	"github.com/ortlane/ortlane/cmd/ortlane/internal/format"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// Writer writes a line for each record: its tensors, or its line number and its error.
type Writer struct {
	out  *bufio.Writer
	line []byte
}

// NewWriter returns a writer to out.
func NewWriter(out io.Writer) *Writer {
	return &Writer{out: bufio.NewWriterSize(out, format.BufferSize)}
}

// Write implements [format.Writer].
func (w *Writer) Write(record format.Record) error {
	line := w.line[:0]
	line = append(line, '{')
	for _, field := range record.Kept {
		line = append(appendName(line, field.Name), field.JSON...)
	}
	if record.Err != nil {
		line = strconv.AppendInt(appendName(line, "line"), int64(record.Line), 10)
		line = AppendString(appendName(line, "error"), record.Err.Error())
	}
	for _, t := range record.Tensors {
		line = AppendValue(appendName(line, t.Name()), t)
	}
	line = append(line, '}', '\n')
	w.line = line
	// Only whole lines go out, so that an interrupted stream does not end in the middle of one.
	if len(line) > w.out.Available() {
		if err := w.out.Flush(); err != nil {
			return err
		}
	}
	_, err := w.out.Write(line)
	return err
}

// Flush implements [format.Writer].
func (w *Writer) Flush() error { return w.out.Flush() }

// Finish implements [format.Writer].
func (w *Writer) Finish() error { return w.out.Flush() }

func appendComma(dst []byte) []byte {
	if last := dst[len(dst)-1]; last == '{' || last == '[' {
		return dst
	}
	return append(dst, ',')
}

func appendName(dst []byte, name string) []byte {
	return append(AppendString(appendComma(dst), name), ':')
}

// AppendString appends text as a JSON string that is safe to show on a terminal.
func AppendString(dst []byte, text string) []byte {
	dst = append(dst, '"')
	for _, r := range text {
		switch {
		case r == '"' || r == '\\':
			dst = append(dst, '\\', byte(r))
		case r == '\n':
			dst = append(dst, `\n`...)
		case unicode.In(r, unicode.Cc, unicode.Bidi_Control, unicode.Zl, unicode.Zp):
			dst = fmt.Appendf(dst, `\u%04x`, r)
		default:
			dst = append(dst, string(r)...)
		}
	}
	return append(dst, '"')
}

// AppendValue appends t as JSON.
func AppendValue(dst []byte, t tensor.Tensor) []byte {
	switch t.Type() {
	case tensor.Undefined:
		return append(dst, "null"...)
	case tensor.SequenceType:
		items, _ := tensor.Sequence(t) // the type is known
		dst = append(dst, '[')
		for _, item := range items {
			dst = AppendValue(appendComma(dst), item)
		}
		return append(dst, ']')
	case tensor.MapType:
		keys, values, _ := tensor.Entries(t)
		key, value := elementsOf(keys), elementsOf(values)
		dst = append(dst, '{')
		for i := range keys.Len() {
			dst = appendComma(dst)
			if keys.Type() == tensor.String {
				dst = key.append(dst, i)
			} else {
				dst = append(key.append(append(dst, '"'), i), '"')
			}
			dst = value.append(append(dst, ':'), i)
		}
		return append(dst, '}')
	}
	var shape [8]int
	dst, _ = elementsOf(t).appendNested(dst, t.AppendShape(shape[:0]), 0)
	return dst
}

type elements struct {
	typ     tensor.Type
	data    []byte
	strings []string
}

func elementsOf(t tensor.Tensor) elements {
	e := elements{typ: t.Type(), data: t.Bytes()}
	if e.typ == tensor.String {
		e.strings, _ = tensor.Data[string](t)
	}
	return e
}

func (e elements) appendNested(dst []byte, shape []int, at int) (_ []byte, next int) {
	if len(shape) == 0 {
		return e.append(dst, at), at + 1
	}
	dst = append(dst, '[')
	for range shape[0] {
		dst, at = e.appendNested(appendComma(dst), shape[1:], at)
	}
	return append(dst, ']'), at
}

func (e elements) append(dst []byte, i int) []byte {
	switch {
	case format.IsFloat(e.typ):
		return AppendFloat(dst, format.FloatAt(e.typ, e.data, i), max(e.typ.Bits(), 32))
	case format.IsSigned(e.typ):
		return strconv.AppendInt(dst, format.IntAt(e.typ, e.data, i), 10)
	case e.typ == tensor.String:
		return AppendString(dst, e.strings[i])
	case e.typ == tensor.Bool:
		return strconv.AppendBool(dst, e.data[i] != 0)
	case format.IsComplex(e.typ):
		return AppendString(dst, strings.Trim(strconv.FormatComplex(format.ComplexAt(e.typ, e.data, i), 'g', -1, e.typ.Bits()), "()"))
	}
	return strconv.AppendUint(dst, format.UintAt(e.typ, e.data, i), 10)
}

// AppendFloat writes the fewest digits that read back as the same value.
func AppendFloat(dst []byte, f float64, bits int) []byte {
	switch size := math.Abs(f); {
	case math.IsNaN(f):
		return append(dst, `"NaN"`...)
	case math.IsInf(f, 1):
		return append(dst, `"Infinity"`...)
	case math.IsInf(f, -1):
		return append(dst, `"-Infinity"`...)
	case size != 0 && (size < 1e-6 || size >= 1e15):
		return strconv.AppendFloat(dst, f, 'e', -1, bits)
	}
	return strconv.AppendFloat(dst, f, 'f', -1, bits)
}
