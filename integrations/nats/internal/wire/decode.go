package wire

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"strconv"
	"unsafe"

	"github.com/ortlane/ortlane/internal/oip"
	"github.com/ortlane/ortlane/runtime"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// Request is a decoded request or job. It shares no memory with its message.
type Request struct {
	ID      string
	Inputs  tensor.List
	Outputs []string // those wanted; none means all
}

// DecodeRequest allocates at most limit bytes, which must be MinLimit or more. Its error is
// [runtime.ErrTooLarge] if that is too little, and otherwise [runtime.ErrInvalidInput].
func DecodeRequest(m Message, limit int) (Request, error) {
	d := decoder{budget: limit}
	doc, err := d.document(m)
	r := Request{ID: clip(doc.ID, MaxIDLength)}
	if err == nil {
		r.Inputs, err = d.all(doc.Inputs)
	}
	switch {
	case errors.Is(err, errBudget):
		return r, fmt.Errorf("%w: decoding the message could take more than the worker's limit of %d bytes; send less, or raise its MaxBytes", runtime.ErrTooLarge, limit)
	case err != nil:
		return r, fmt.Errorf("%w: %w", runtime.ErrInvalidInput, err)
	}
	for i := range doc.Outputs {
		r.Outputs = append(r.Outputs, doc.Outputs[i].Name)
	}
	return r, nil
}

// DecodeResponse returns the outputs in m, or the error that it carries.
func DecodeResponse(m Message) (tensor.List, error) {
	d := decoder{budget: math.MaxInt32}
	doc, err := d.document(m)
	if code := m.get(ErrorHeader); err == nil && code != "" {
		return nil, &remoteError{kind: kindOf(code), text: doc.Error}
	}
	var outputs tensor.List
	if err == nil && doc.Outputs == nil {
		err = errors.New("it has neither outputs nor an error")
	} else if err == nil {
		outputs, err = d.all(doc.Outputs)
	}
	if err != nil {
		return nil, fmt.Errorf("%w: cannot read the worker's answer: %w", runtime.ErrUnavailable, err)
	}
	return outputs, nil
}

// What decoding may allocate, with room for growing slices and rounding. The fuzz test checks them.
const (
	MinLimit      = 64 << 10
	fixedCost     = 16 << 10 // the JSON decoder, and an error's text
	jsonByteCost  = 32       // a bad byte in a string becomes three, in buffers that double
	jsonValueCost = 1 << 10  // a value and a tensor for each element of an array
)

var (
	errBudget  = errors.New("it takes too much memory to decode")
	errTooDeep = fmt.Errorf("sequences and maps nest more than %d deep", maxDepth)
)

type decoder struct {
	data   []byte // what is left of the tensors' bytes
	budget int
}

func (d *decoder) spend(bytes int) error {
	d.budget -= bytes
	if d.budget < 0 {
		return errBudget
	}
	return nil
}

func (d *decoder) document(m Message) (doc document, err error) {
	if err := CheckVersion(m.get(VersionHeader)); err != nil {
		return doc, err
	}
	length := len(m.Body)
	if text := clip(m.get(LengthHeader), 20); text != "" {
		if length, err = strconv.Atoi(text); err != nil || length < 0 || length > len(m.Body) {
			return doc, fmt.Errorf("%s is %q, but must be the length of the JSON within a body of %d bytes", LengthHeader, text, len(m.Body))
		}
	}
	header := m.Body[:length]
	d.data = m.Body[length:]
	// Every element of an array follows one of these two bytes.
	elements := bytes.Count(header, []byte(",")) + bytes.Count(header, []byte("["))
	if err := d.spend(fixedCost + jsonByteCost*length + jsonValueCost*elements); err != nil {
		return doc, err
	}
	if err := json.Unmarshal(header, &doc); err != nil {
		return document{}, fmt.Errorf("the first %d bytes (see %s) are not the protocol's JSON: %s", length, LengthHeader, clip(err.Error(), 200))
	}
	return doc, nil
}

func (d *decoder) all(values []value) (tensor.List, error) {
	list := make(tensor.List, len(values))
	for i := range values {
		t, err := d.tensor(&values[i], 0)
		if err != nil {
			return nil, fmt.Errorf("tensor %q: %w", clip(values[i].Name, 100), err)
		}
		list[i] = t.WithName(values[i].Name)
	}
	if len(d.data) > 0 {
		return nil, fmt.Errorf("%d bytes follow the last tensor's data", len(d.data))
	}
	return list, nil
}

func (d *decoder) tensor(v *value, depth int) (t tensor.Tensor, err error) {
	typ, err := oip.TypeOf(v.Datatype)
	switch {
	case err != nil || typ == tensor.Undefined:
		return t, err
	case typ != tensor.SequenceType && typ != tensor.MapType:
		return d.array(v, typ)
	case depth == maxDepth:
		return t, errTooDeep
	case typ == tensor.MapType && len(v.Items) != 2:
		return t, fmt.Errorf("a MAP has two items, its keys and its values, not %d", len(v.Items))
	}
	items := make(tensor.List, len(v.Items))
	for i := range items {
		if items[i], err = d.tensor(&v.Items[i], depth+1); err != nil {
			return t, err
		}
	}
	if typ == tensor.MapType {
		t = tensor.NewMap("", items[0], items[1])
	} else {
		t = tensor.NewSequence("", items...)
	}
	return t, errors.Unwrap(t.Err()) // without the tensor's name, which the caller adds
}

// array allocates only once the bytes are known to be there, whatever the shape claims.
func (d *decoder) array(v *value, typ tensor.Type) (t tensor.Tensor, err error) {
	if len(v.Shape) > oip.MaxRank {
		return t, fmt.Errorf("it has %d axes, above the limit of %d", len(v.Shape), oip.MaxRank)
	}
	count, err := tensor.Count(v.Shape)
	if err != nil {
		return t, err
	}
	if v.Parameters.Size == nil {
		return t, errors.New(`parameters.binary_data_size is missing; send the elements as binary data, not in "data"`)
	}
	size := *v.Parameters.Size
	if size < 0 || size > len(d.data) {
		return t, fmt.Errorf("binary_data_size is %d, but the message has %d bytes left", size, len(d.data))
	}
	if count == 0 && span(v.Shape) > d.budget/max(typ.ByteSize(1), 1) {
		return t, errBudget // A model would allocate for a billion rows of nothing too.
	}
	data := d.data[:size]
	d.data = d.data[size:]
	cost := rounded(size)
	if typ == tensor.String {
		cost += rounded(min(count, size/oip.LengthBytes) * int(unsafe.Sizeof("")))
	}
	if err := d.spend(cost); err != nil {
		return t, err
	}
	return oip.CopyRaw("", typ, v.Shape, data)
}

// span is the count of a valid shape whose empty axes had one element.
func span(shape []int) int {
	count := 1
	for _, dim := range shape {
		count *= max(dim, 1)
	}
	return count
}

// rounded bounds what Go's allocator takes for size bytes: a size class, or whole pages.
func rounded(size int) int { return size + min(size/4, 8<<10) + 16 }
