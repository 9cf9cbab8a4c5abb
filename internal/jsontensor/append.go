package jsontensor

import (
	"fmt"
	"math"
	"strconv"
	"strings"
	"unicode"

	"github.com/ortlane/ortlane/internal/element"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// AppendComma appends a comma, unless dst ends with an opening bracket.
func AppendComma(dst []byte) []byte {
	if last := dst[len(dst)-1]; last == '{' || last == '[' {
		return dst
	}
	return append(dst, ',')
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
		case r >= ' ' && r <= '~':
			dst = append(dst, byte(r))
		case unicode.In(r, unicode.Cc, unicode.Bidi_Control, unicode.Zl, unicode.Zp):
			dst = fmt.Appendf(dst, `\u%04x`, r)
		default:
			dst = append(dst, string(r)...)
		}
	}
	return append(dst, '"')
}

// AppendValue appends t as JSON, in nested arrays.
func AppendValue(dst []byte, t tensor.Tensor) []byte { return appendValue(dst, t, false) }

// AppendExact is [AppendValue] that states the shape of an empty tensor, which nested arrays lose.
func AppendExact(dst []byte, t tensor.Tensor) []byte { return appendValue(dst, t, true) }

// AppendFlat appends the elements of t as one array.
func AppendFlat(dst []byte, t tensor.Tensor) []byte {
	dst, _ = elementsOf(t).appendNested(dst, []int{t.Len()}, 0)
	return dst
}

// AppendShape appends the shape of t as an array.
func AppendShape(dst []byte, t tensor.Tensor) []byte {
	dst = append(dst, '[')
	for axis := range t.Rank() {
		dst = strconv.AppendInt(AppendComma(dst), int64(t.Dim(axis)), 10)
	}
	return append(dst, ']')
}

func appendValue(dst []byte, t tensor.Tensor, exact bool) []byte {
	switch t.Type() {
	case tensor.Undefined:
		return append(dst, "null"...)
	case tensor.SequenceType:
		items, _ := tensor.Sequence(t) // the type is known
		dst = append(dst, '[')
		for _, item := range items {
			dst = appendValue(AppendComma(dst), item, exact)
		}
		return append(dst, ']')
	case tensor.MapType:
		keys, values, _ := tensor.Entries(t)
		key, value := elementsOf(keys), elementsOf(values)
		dst = append(dst, '{')
		for i := range keys.Len() {
			dst = AppendComma(dst)
			if keys.Type() == tensor.String {
				dst = key.append(dst, i)
			} else {
				dst = append(key.append(append(dst, '"'), i), '"')
			}
			dst = value.append(append(dst, ':'), i)
		}
		return append(dst, '}')
	}
	if exact && t.Len() == 0 {
		return append(AppendShape(append(dst, `{"shape":`...), t), `,"data":[]}`...)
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
		dst, at = e.appendNested(AppendComma(dst), shape[1:], at)
	}
	return append(dst, ']'), at
}

func (e elements) append(dst []byte, i int) []byte {
	switch {
	case element.IsFloat(e.typ):
		return AppendFloat(dst, element.FloatAt(e.typ, e.data, i), max(e.typ.Bits(), 32))
	case element.IsSigned(e.typ):
		return strconv.AppendInt(dst, element.IntAt(e.typ, e.data, i), 10)
	case e.typ == tensor.String:
		return AppendString(dst, e.strings[i])
	case e.typ == tensor.Bool:
		return strconv.AppendBool(dst, e.data[i] != 0)
	case element.IsComplex(e.typ):
		return AppendString(dst, strings.Trim(strconv.FormatComplex(element.ComplexAt(e.typ, e.data, i), 'g', -1, e.typ.Bits()), "()"))
	}
	return strconv.AppendUint(dst, element.UintAt(e.typ, e.data, i), 10)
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
