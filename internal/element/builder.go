package element

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"math/big"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/ortlane/ortlane/runtime/tensor"
)

// Builder collects the elements of one tensor. It rounds to a floating-point type, and refuses
// whatever else the type cannot hold exactly.
type Builder struct {
	typ     tensor.Type
	count   int
	data    []byte
	strings []string
}

// NewBuilder returns a builder with room for about so many elements.
func NewBuilder(typ tensor.Type, room int) *Builder {
	// Go aligns a block of 16 bytes or more for every element type.
	return &Builder{typ: typ, data: make([]byte, 0, (typ.ByteSize(min(max(room, 0), 1<<20))+16)&^15)}
}

// Type returns the type of the elements.
func (b *Builder) Type() tensor.Type { return b.typ }

// Tensor returns the elements in the given shape.
func (b *Builder) Tensor(name string, shape []int) tensor.Tensor {
	if b.typ == tensor.String {
		return tensor.New(name, b.strings, shape...)
	}
	return tensor.FromBytes(name, b.typ, b.data, shape...)
}

// IsFloat reports whether typ is a real floating-point type.
func IsFloat(typ tensor.Type) bool {
	return typ == tensor.Float32 || typ == tensor.Float64 || typ == tensor.Float16 || typ == tensor.BFloat16 || minifloats[typ] != nil
}

// IsSigned reports whether typ is a signed integer type.
func IsSigned(typ tensor.Type) bool {
	return typ == tensor.Int64 || typ == tensor.Int32 || typ == tensor.Int16 || typ == tensor.Int8 || typ == tensor.Int4 || typ == tensor.Int2
}

// IsComplex reports whether typ is a complex type.
func IsComplex(typ tensor.Type) bool { return typ == tensor.Complex64 || typ == tensor.Complex128 }

// Text adds an element as it is written: a string as it is, a number in Go's decimal notation.
func (b *Builder) Text(text string) error {
	switch {
	case b.typ == tensor.String:
		if !utf8.ValidString(text) {
			return fmt.Errorf("%s is not UTF-8; save the file as UTF-8, or give its --encoding, such as windows-1252", Quote(text))
		}
		b.strings = append(b.strings, strings.Clone(text))
		return nil
	case b.typ == tensor.Bool:
		switch {
		case text == "1" || strings.EqualFold(text, "true"):
			return b.Uint(1)
		case text == "0" || strings.EqualFold(text, "false"):
			return b.Uint(0)
		}
		return fmt.Errorf("%s is not true, false, 1 or 0", Quote(text))
	case strings.ContainsAny(text, "xX_"): // notations that only Go has
		return notNumber(text)
	case IsComplex(b.typ):
		c, err := strconv.ParseComplex(text, b.typ.Bits())
		if err != nil {
			return fmt.Errorf(`%s is not a %v such as "1+2i"`, Quote(text), b.typ)
		}
		b.Complex(c)
		return nil
	case IsFloat(b.typ):
		bits := 64
		if b.typ == tensor.Float32 {
			bits = 32 // rounding twice can be off by one place
		}
		f, err := strconv.ParseFloat(text, bits)
		if errors.Is(err, strconv.ErrRange) {
			return b.outOfRange(Quote(text))
		} else if err != nil {
			return notNumber(text)
		}
		return b.Float(f)
	}
	return b.integerText(text)
}

func (b *Builder) integerText(text string) error {
	if i, err := strconv.ParseInt(text, 10, 64); err == nil {
		return b.Int(i)
	}
	if u, err := strconv.ParseUint(text, 10, 64); err == nil {
		return b.Uint(u)
	} else if errors.Is(err, strconv.ErrRange) {
		return b.outOfRange(Quote(text))
	}
	f, err := strconv.ParseFloat(text, 64)
	if err != nil && !errors.Is(err, strconv.ErrRange) {
		return notNumber(text)
	}
	if math.Abs(f) >= 1<<64 || f < math.MinInt64 {
		return b.outOfRange(Quote(text))
	}
	if math.Abs(f) >= 1<<53 {
		// Such as a spreadsheet's 1.23457E+18, which has lost digits.
		return fmt.Errorf("%s may have been rounded or is out of range; write an integer this large with all its digits", Quote(text))
	}
	if exact, _, err := big.ParseFloat(text, 10, 256, big.ToNearestEven); err != nil || !exact.IsInt() {
		return fmt.Errorf("%s is not a whole number, as %v needs", Quote(text), b.typ)
	}
	return b.Int(int64(f))
}

func notNumber(text string) error { return fmt.Errorf("%s is not a number", Quote(text)) }

func (b *Builder) outOfRange(value any) error {
	return fmt.Errorf("%v is out of the range of %v", value, b.typ)
}

// Missing adds NaN for an absent value if that is allowed, and else refuses.
func (b *Builder) Missing(what string, asNaN bool) error {
	switch {
	case !IsFloat(b.typ):
		return fmt.Errorf("expected %v, got %s", b.typ, what)
	case !asNaN:
		return fmt.Errorf("expected a number, got %s; --missing-as-nan reads that as NaN", what)
	}
	return b.Float(math.NaN())
}

// Float adds a number.
func (b *Builder) Float(f float64) error {
	var bits uint64
	var rounded float32
	switch b.typ {
	case tensor.Float64:
		bits = math.Float64bits(f)
	case tensor.Float32:
		bits, rounded = uint64(math.Float32bits(float32(f))), float32(f)
	case tensor.Float16:
		h := tensor.NewF16(float32(f))
		bits, rounded = uint64(h), h.Float32()
	case tensor.BFloat16:
		h := tensor.NewBF16(float32(f))
		bits, rounded = uint64(h), h.Float32()
	case tensor.Complex64, tensor.Complex128:
		b.Complex(complex(f, 0))
		return nil
	default:
		return b.uncommonFloat(f)
	}
	if math.IsInf(float64(rounded), 0) && !math.IsInf(f, 0) {
		return b.outOfRange(f)
	}
	b.put(bits)
	return nil
}

func (b *Builder) uncommonFloat(f float64) error {
	switch values := minifloats[b.typ]; {
	case values != nil:
		code, ok := nearest(values, f)
		if !ok {
			return b.outOfRange(f)
		}
		b.put(uint64(code))
		return nil
	case f != math.Trunc(f):
		return fmt.Errorf("%v is not a whole number, as %v needs", f, b.typ)
	case f >= 1<<64 || f < math.MinInt64:
		return b.outOfRange(f)
	case f < 0:
		return b.Int(int64(f))
	}
	return b.Uint(uint64(f))
}

// Int adds a number.
func (b *Builder) Int(i int64) error {
	switch {
	case i >= 0:
		return b.Uint(uint64(i))
	case IsFloat(b.typ) || IsComplex(b.typ):
		return b.Float(float64(i))
	case !IsSigned(b.typ) || i>>(b.typ.Bits()-1) != -1:
		return b.outOfRange(i)
	}
	b.put(uint64(i))
	return nil
}

// Uint adds a number.
func (b *Builder) Uint(u uint64) error {
	bits := b.typ.Bits()
	switch {
	case IsFloat(b.typ) || IsComplex(b.typ):
		return b.Float(float64(u))
	case b.typ == tensor.Bool:
		bits = 1
	case IsSigned(b.typ):
		bits--
	}
	if u>>bits != 0 {
		return b.outOfRange(u)
	}
	b.put(u)
	return nil
}

// Complex adds a number to a builder of a complex type.
func (b *Builder) Complex(c complex128) {
	for _, part := range [...]float64{real(c), imag(c)} {
		if b.typ == tensor.Complex64 {
			b.data = binary.NativeEndian.AppendUint32(b.data, math.Float32bits(float32(part)))
		} else {
			b.data = binary.NativeEndian.AppendUint64(b.data, math.Float64bits(part))
		}
	}
}

func (b *Builder) put(bits uint64) {
	switch width := b.typ.Bits(); width {
	case 64:
		b.data = binary.NativeEndian.AppendUint64(b.data, bits)
	case 32:
		b.data = binary.NativeEndian.AppendUint32(b.data, uint32(bits))
	case 16:
		b.data = binary.NativeEndian.AppendUint16(b.data, uint16(bits))
	case 8, 4, 2:
		shift := b.count * width % 8
		if shift == 0 {
			b.data = append(b.data, 0)
		}
		b.data[len(b.data)-1] |= byte(bits&(1<<width-1)) << shift
	}
	b.count++
}
