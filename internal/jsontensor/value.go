package jsontensor

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/ortlane/ortlane/internal/element"
	"github.com/ortlane/ortlane/runtime/tensor"
)

const maxDepth = 64

var errTooDeep = fmt.Errorf("the value is nested more than %d deep", maxDepth)

// Rules say what a source of text may leave out.
type Rules interface {
	// RowWidth returns the elements that a value of spec is likely to have, or -1.
	RowWidth(spec tensor.Spec) int
	// Fit completes the shape of nested arrays.
	Fit(spec tensor.Spec, shape []int) []int
	// Null adds an element for null, or refuses.
	Null(b *element.Builder) error
}

// Strict lets a text leave out nothing.
type Strict struct{}

// RowWidth implements [Rules].
func (Strict) RowWidth(tensor.Spec) int { return -1 }

// Fit implements [Rules].
func (Strict) Fit(_ tensor.Spec, shape []int) []int { return shape }

// Null implements [Rules].
func (Strict) Null(b *element.Builder) error { return fmt.Errorf("expected %v, got null", b.Type()) }

// Decoder reads values as their specs direct.
type Decoder struct {
	Scanner
	Rules Rules
}

// Whole reads a value that must be all of the text.
func (d *Decoder) Whole(spec tensor.Spec) (tensor.Tensor, error) {
	t, err := d.Value(spec)
	if err != nil {
		return t, err
	}
	return t, d.End()
}

// Value reads the next value.
func (d *Decoder) Value(spec tensor.Spec) (tensor.Tensor, error) {
	switch {
	case spec.Optional && d.TakeNull():
		return tensor.None(spec.Name), nil
	case spec.Type == tensor.SequenceType && spec.Elem != nil:
		var items tensor.List
		err := d.List('[', ']', func() error {
			item, err := d.Value(*spec.Elem)
			items = append(items, item)
			return err
		})
		return tensor.NewSequence(spec.Name, items...), err
	case spec.Type == tensor.MapType && spec.Elem != nil:
		return d.entries(spec)
	case spec.Type != tensor.String && spec.Type.Bits() == 0:
		return tensor.Tensor{}, fmt.Errorf("its type, %v, cannot be read", spec.Type)
	}
	// The text's length bounds the room, whatever the model declares.
	a := array{Decoder: d, rank: -1, elements: element.NewBuilder(spec.Type, min(d.Rules.RowWidth(spec), len(d.Text)))}
	var err error
	if d.Peek() == '{' {
		err = a.readShaped()
	} else if err = a.read(0); err == nil {
		a.shape = d.Rules.Fit(spec, a.shape)
	}
	if err != nil {
		return tensor.Tensor{}, err
	}
	t := a.elements.Tensor(spec.Name, a.shape)
	return t, t.Err()
}

func (d *Decoder) entries(spec tensor.Spec) (tensor.Tensor, error) {
	keys, values := element.NewBuilder(spec.Key, 0), element.NewBuilder(spec.Elem.Type, 0)
	seen := map[string]bool{}
	err := d.Object(func(key string) error {
		if seen[key] {
			return fmt.Errorf("the key %s is given twice", element.Quote(key))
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

func (d *Decoder) element(b *element.Builder) error {
	typ := b.Type()
	if d.TakeNull() {
		return d.Rules.Null(b)
	}
	if d.Peek() != '"' && typ != tensor.String {
		word, err := d.Word()
		if err != nil {
			return err
		}
		return b.Text(word)
	}
	text, err := d.Quoted()
	if err != nil {
		return err
	}
	// Writers that have only float64 quote 64-bit integers.
	if typ == tensor.String || typ == tensor.Int64 || typ == tensor.Uint64 || element.IsComplex(typ) || element.IsFloat(typ) && isNonFinite(text) {
		return b.Text(text)
	}
	return fmt.Errorf("expected %v, got the string %s", typ, element.Quote(text))
}

// array reads nested arrays into a tensor.
type array struct {
	*Decoder
	elements *element.Builder
	shape    []int // -1 until the first array at that depth has ended
	rank     int   // -1 until the first element or empty array
}

var errUneven = errors.New("the array is ragged: it holds values and arrays side by side")

func (a *array) read(depth int) error {
	if a.Peek() != '[' {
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
	if err := a.List('[', ']', func() error { length++; return a.read(depth + 1) }); err != nil {
		return err
	}
	if first := a.shape[depth]; first >= 0 && first != length {
		return fmt.Errorf("the array is ragged: axis %d has length %d, then %d; pad the rows, or make each a request", depth, first, length)
	}
	a.shape[depth] = length
	return nil
}

// readShaped reads {"shape": […], "data": […]}, which can state any empty shape.
func (a *array) readShaped() error {
	var seen []string
	errForm := errors.New(`expected nested arrays, or an object with just "shape" and "data"`)
	err := a.Object(func(name string) error {
		if name != "shape" && name != "data" || slices.Contains(seen, name) {
			return errForm
		}
		seen = append(seen, name)
		return a.List('[', ']', func() error {
			if name == "data" {
				return a.element(a.elements)
			}
			word, _ := a.Word() // none is no size either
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
	return cmp.Or(err, element.CheckEmpty(a.shape))
}
