package serve

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"unsafe"

	"github.com/ortlane/ortlane/internal/element"
	"github.com/ortlane/ortlane/internal/jsontensor"
	"github.com/ortlane/ortlane/internal/oip"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// decoder reads the protocol's JSON, and the bytes after it. encoding/json would take longer than
// a small model's run, and refuses the NaN that Python writes.
type decoder struct {
	jsontensor.Scanner
	raw []byte // what is left of the tensors' bytes
}

// newDecoder splits body at the length that its header gives, if any. What is decoded shares
// body's memory, so body must never change.
func newDecoder(body []byte, lengthHeader string) (decoder, error) {
	length := len(body)
	if lengthHeader != "" {
		var err error
		if length, err = strconv.Atoi(lengthHeader); err != nil || length < 0 || length > len(body) {
			return decoder{}, fmt.Errorf("%s is %.20q, but must be the length of the JSON within a body of %d bytes", oip.LengthHeader, lengthHeader, len(body))
		}
	}
	return decoder{jsontensor.Scanner{Text: unsafe.String(unsafe.SliceData(body), length)}, body[length:]}, nil
}

// object is Object, where a member that is null counts as left out.
func (d *decoder) object(member func(name string) error) error {
	return d.Object(func(name string) error {
		if d.TakeNull() {
			return nil
		}
		return member(name)
	})
}

func (d *decoder) end() error {
	if len(d.raw) > 0 {
		return fmt.Errorf("%d bytes follow the last tensor's data", len(d.raw))
	}
	return d.End()
}

func decodeRequest(r *request, body []byte, lengthHeader string) error {
	d, err := newDecoder(body, lengthHeader)
	if err != nil {
		return err
	}
	hasInputs := false
	err = d.object(func(name string) (err error) {
		switch name {
		case "id":
			r.id, err = d.Quoted()
		case "parameters":
			err = d.parameters(&r.parameters)
		case "inputs":
			hasInputs = true
			err = d.tensors(&r.inputs)
		case "outputs":
			err = d.List('[', ']', func() error { return d.wantedOutput(r) })
		default:
			err = d.Skip()
		}
		return err
	})
	switch {
	case err != nil:
		return err
	case !hasInputs:
		return errors.New(`there are no "inputs"; send {"inputs": [{"name": …, "datatype": …, "shape": […], "data": […]}]}`)
	}
	return d.end()
}

func decodeResponse(body []byte, lengthHeader string) (outputs tensor.List, version string, err error) {
	d, err := newDecoder(body, lengthHeader)
	if err != nil {
		return nil, "", err
	}
	err = d.object(func(name string) (err error) {
		switch name {
		case "outputs":
			outputs = tensor.List{}
			err = d.tensors(&outputs)
		case "model_version":
			version, err = d.Quoted()
		default:
			err = d.Skip()
		}
		return err
	})
	switch {
	case err != nil:
		return nil, "", err
	case outputs == nil:
		return nil, "", errors.New(`there are no "outputs"`)
	}
	return outputs, version, d.end()
}

func (d *decoder) parameters(p *parameters) error {
	return d.object(func(name string) (err error) {
		var value string
		next := d.Peek()
		switch next {
		case '"':
			value, err = d.Quoted()
		case '[', '{':
			value, err = "an array or object", d.Skip()
		default:
			value, err = d.Word()
		}
		if err != nil {
			return err
		}
		return p.set(name, value, next == '"')
	})
}

var errTooMany = fmt.Errorf("there are more than %d tensors", maxTensors)

func (d *decoder) wantedOutput(r *request) error {
	if len(r.outputs) == maxTensors {
		return errTooMany
	}
	var o wantedOutput
	err := d.object(func(name string) (err error) {
		switch name {
		case "name":
			o.name, err = d.Quoted()
		case "parameters":
			err = d.parameters(&o.parameters)
		default:
			err = d.Skip()
		}
		return err
	})
	r.outputs = append(r.outputs, o)
	return err
}

func (d *decoder) tensors(list *tensor.List) error {
	return d.List('[', ']', func() error {
		if len(*list) == maxTensors {
			return errTooMany
		}
		h := tensorHeader{dataAt: -1}
		var t tensor.Tensor
		err := d.tensorHeader(&h)
		if err == nil {
			t, err = d.elements(&h)
		}
		if err != nil {
			return fmt.Errorf("tensor %s: %w", element.Quote(h.name), err)
		}
		*list = append(*list, t)
		return nil
	})
}

// tensorHeader is a tensor's object, whose members may come in any order.
type tensorHeader struct {
	name, datatype string
	shape          []int // nil if left out
	dataAt         int   // in the JSON, or -1
	parameters
}

func (d *decoder) tensorHeader(h *tensorHeader) error {
	return d.object(func(name string) (err error) {
		switch name {
		case "name":
			h.name, err = d.Quoted()
		case "datatype":
			h.datatype, err = d.Quoted()
		case "shape":
			h.shape, err = d.shape()
		case "parameters":
			err = d.parameters(&h.parameters)
		case "data":
			h.dataAt = d.At
			err = d.Skip()
		default:
			err = d.Skip()
		}
		return err
	})
}

func (d *decoder) shape() ([]int, error) {
	shape := make([]int, 0, 4)
	err := d.List('[', ']', func() error {
		word, _ := d.Word() // none is no size either
		size, err := strconv.Atoi(word)
		if err != nil || len(shape) == oip.MaxRank {
			return fmt.Errorf(`"shape" must list up to %d whole numbers`, oip.MaxRank)
		}
		shape = append(shape, size)
		return nil
	})
	if err != nil {
		return nil, err
	}
	return shape, checkShape(shape)
}

func (d *decoder) elements(h *tensorHeader) (t tensor.Tensor, err error) {
	typ, err := oip.TypeOf(h.datatype)
	switch {
	case err != nil:
		return t, err
	case h.shape == nil:
		return t, errors.New(`it has no "shape"`)
	case h.hasSize == (h.dataAt >= 0):
		return t, errors.New(`it needs either "data", or the parameter binary_data_size`)
	case h.hasSize && h.size > len(d.raw):
		return t, fmt.Errorf("binary_data_size is %d, but %d bytes are left after the JSON, whose length %s gives", h.size, len(d.raw), oip.LengthHeader)
	case h.hasSize:
		data := d.raw[:h.size]
		d.raw = d.raw[h.size:]
		return oip.ViewRaw(h.name, typ, h.shape, data)
	}
	data := jsontensor.Decoder{Scanner: jsontensor.Scanner{Text: d.Text, At: h.dataAt}, Rules: flatOrNested{shape: h.shape}}
	if t, err = data.Value(tensor.Spec{Name: h.name, Type: typ}); err == nil && !slices.Equal(t.Shape(), h.shape) {
		err = fmt.Errorf(`its "data" has the shape %v, and its "shape" is %v`, t.Shape(), h.shape)
	}
	return t, err
}

// flatOrNested gives the stated shape to data that is flat or empty, if the count is right.
type flatOrNested struct {
	jsontensor.Strict
	shape []int
}

func (f flatOrNested) Fit(_ tensor.Spec, found []int) []int {
	stated, _ := tensor.Count(f.shape) // Both have been checked.
	count, _ := tensor.Count(found)
	if count == stated && (len(found) <= 1 || count == 0) {
		return f.shape
	}
	return found
}
