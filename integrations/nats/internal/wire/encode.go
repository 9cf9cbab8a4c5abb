package wire

import (
	"encoding/json"
	"fmt"
	"slices"
	"strconv"

	"github.com/ortlane/ortlane/internal/oip"
	"github.com/ortlane/ortlane/runtime"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// EncodeRequest returns a request or a job that asks for the named outputs, or else for all.
func EncodeRequest(inputs tensor.List, outputs ...string) (Message, error) {
	var e encoder
	values, err := e.describe(inputs, 0)
	if err != nil {
		return Message{}, fmt.Errorf("%w: %w", runtime.ErrInvalidInput, err)
	}
	r := request{Inputs: values}
	for _, name := range outputs {
		r.Outputs = append(r.Outputs, wantedOutput{name})
	}
	return e.message(marshal(r)), nil
}

// EncodeResponse returns a reply or a job's result.
func EncodeResponse(model, id string, outputs tensor.List) (Message, error) {
	var e encoder
	values, err := e.describe(outputs, 0)
	if err != nil {
		return Message{}, fmt.Errorf("%w: an output cannot be sent: %w", runtime.ErrRunFailed, err)
	}
	return e.message(marshal(document{ModelName: model, ID: id, Outputs: values})), nil
}

// encoder collects the tensors whose bytes follow the JSON.
type encoder struct {
	arrays tensor.List
	size   int
}

func (e *encoder) describe(list tensor.List, depth int) ([]value, error) {
	if depth > maxDepth {
		return nil, errTooDeep
	}
	values := make([]value, len(list))
	for i, t := range list {
		if err := t.Err(); err != nil {
			return nil, err
		}
		v, err := value{Datatype: oip.Datatype(t.Type()), Shape: t.Shape()}, error(nil)
		if depth == 0 {
			v.Name = t.Name()
		}
		switch t.Type() {
		case tensor.Undefined:
		case tensor.SequenceType:
			items, _ := tensor.Sequence(t)
			v.Items, err = e.describe(items, depth+1)
		case tensor.MapType:
			keys, elements, _ := tensor.Entries(t)
			v.Items, err = e.describe(tensor.List{keys, elements}, depth+1)
		default:
			size := oip.RawSize(t)
			v.Parameters.Size = &size
			e.arrays, e.size = append(e.arrays, t), e.size+size
		}
		if err != nil {
			return nil, err
		}
		values[i] = v
	}
	return values, nil
}

func (e *encoder) message(header []byte) Message {
	body := slices.Grow(header, e.size)
	for _, t := range e.arrays {
		body = oip.AppendRaw(body, t)
	}
	m := newMessage(body)
	m.Header[LengthHeader] = []string{strconv.Itoa(len(header))}
	return m
}

// marshal cannot fail, since these types hold only strings, integers and booleans.
func marshal[T document | request | oip.Metadata](v T) []byte {
	text, _ := json.Marshal(v)
	return text
}
