package jsonl

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/ortlane/ortlane/cmd/ortlane/internal/format"
	"github.com/ortlane/ortlane/runtime/tensor"
)

const maxDepth = 64

var errTooDeep = fmt.Errorf("the value is nested more than %d deep", maxDepth)

// ParseValue reads text as the value of one input.
func ParseValue(text string, spec tensor.Spec, schema format.Schema) (tensor.Tensor, error) {
	d := decoder{scanner{text: text}, schema}
	t, err := d.value(spec)
	if err != nil {
		return t, err
	}
	return t, d.end()
}

// decoder reads values as their specs direct.
type decoder struct {
	scanner
	schema format.Schema
}

func (d *decoder) value(spec tensor.Spec) (tensor.Tensor, error) {
	switch {
	case spec.Optional && d.takeNull():
		return tensor.None(spec.Name), nil
	case spec.Type == tensor.SequenceType && spec.Elem != nil:
		var items tensor.List
		err := d.list('[', ']', func() error {
			item, err := d.value(*spec.Elem)
			items = append(items, item)
			return err
		})
		return tensor.NewSequence(spec.Name, items...), err
	case spec.Type == tensor.MapType && spec.Elem != nil:
		return d.entries(spec)
	case spec.Type != tensor.String && spec.Type.Bits() == 0:
		return tensor.Tensor{}, fmt.Errorf("its type, %v, cannot be read", spec.Type)
	}
	// The line's length bounds the room, whatever the model declares.
	a := array{decoder: d, rank: -1, elements: format.NewBuilder(spec.Type, min(d.schema.RowWidth(spec), len(d.text)))}
	var err error
	if d.peek() == '{' {
		err = a.readShaped()
	} else if err = a.read(0); err == nil {
		a.shape = d.schema.Fit(spec, a.shape)
	}
	if err != nil {
		return tensor.Tensor{}, err
	}
	t := a.elements.Tensor(spec.Name, a.shape)
	return t, t.Err()
}

func (d *decoder) entries(spec tensor.Spec) (tensor.Tensor, error) {
	keys, values := format.NewBuilder(spec.Key, 0), format.NewBuilder(spec.Elem.Type, 0)
	seen := map[string]bool{}
	err := d.object(func(key string) error {
		if seen[key] {
			return fmt.Errorf("the key %s is given twice", format.Quote(key))
		}
		seen[key] = true
		if err := keys.Text(key); err != nil {
			return err
		}
		return d.element(values)
	})
	shape := []int{len(seen)}
	return tensor.NewMap(spec.Name, keys.Tensor("", shape), values.Tensor("", shape)), err
}

func (d *decoder) element(b *format.Builder) error {
	typ := b.Type()
	if d.takeNull() {
		return b.Missing("null", d.schema.MissingAsNaN)
	}
	if d.peek() != '"' && typ != tensor.String {
		word, err := d.word()
		if err != nil {
			return err
		}
		return b.Text(word)
	}
	text, err := d.quoted()
	if err != nil {
		return err
	}
	// Writers that have only float64 quote 64-bit integers.
	if typ == tensor.String || typ == tensor.Int64 || typ == tensor.Uint64 || format.IsComplex(typ) || format.IsFloat(typ) && isNonFinite(text) {
		return b.Text(text)
	}
	return fmt.Errorf("expected %v, got the string %s", typ, format.Quote(text))
}

// array reads nested arrays into a tensor.
type array struct {
	*decoder
	elements *format.Builder
	shape    []int // -1 until the first array at that depth has ended
	rank     int   // -1 until the first element or empty array
}

var errUneven = errors.New("the array is ragged: it holds values and arrays side by side")

func (a *array) read(depth int) error {
	if a.peek() != '[' {
		if err := a.element(a.elements); err != nil {
			return err
		}
		a.rank = depth
		if depth != len(a.shape) {
			return errUneven
		}
		return nil
	}
	switch {
	case depth == a.rank:
		return errUneven
	case depth == maxDepth:
		return errTooDeep
	case depth == len(a.shape):
		a.shape = append(a.shape, -1)
	}
	length := 0
	if err := a.list('[', ']', func() error { length++; return a.read(depth + 1) }); err != nil {
		return err
	}
	if first := a.shape[depth]; first >= 0 && first != length {
		return fmt.Errorf("the array is ragged: axis %d has length %d, then %d; pad the rows, or give each its own line", depth, first, length)
	}
	a.shape[depth] = length
	return nil
}

// readShaped reads {"shape": […], "data": […]}, which can state any empty shape.
func (a *array) readShaped() error {
	var seen []string
	errForm := errors.New(`expected nested arrays, or an object with just "shape" and "data"`)
	err := a.object(func(name string) error {
		if name != "shape" && name != "data" || slices.Contains(seen, name) {
			return errForm
		}
		seen = append(seen, name)
		return a.list('[', ']', func() error {
			if name == "data" {
				return a.element(a.elements)
			}
			word, _ := a.word() // none is no size either
			size, err := strconv.Atoi(word)
			a.shape = append(a.shape, size)
			if err != nil || size < 0 || len(a.shape) > maxDepth {
				return fmt.Errorf(`"shape" must list up to %d whole numbers`, maxDepth)
			}
			return nil
		})
	})
	if err == nil && len(seen) < 2 {
		return errForm
	}
	return cmp.Or(err, format.CheckEmpty(a.shape))
}
