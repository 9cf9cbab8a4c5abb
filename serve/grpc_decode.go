package serve

import (
	"cmp"
	"errors"
	"fmt"
	"strconv"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/ortlane/ortlane/internal/element"
	"github.com/ortlane/ortlane/internal/oip"
	"github.com/ortlane/ortlane/runtime/tensor"
	"github.com/ortlane/ortlane/serve/internal/inference"
)

// codec is protobuf with a limit on nested messages, each of which takes two bytes to send and
// hundreds to hold.
type codec struct{}

const maxMessages = 8 * maxTensors

func (codec) Name() string                        { return "proto" }
func (codec) Marshal(message any) ([]byte, error) { return proto.Marshal(message.(proto.Message)) }

func (codec) Unmarshal(data []byte, into any) error {
	message := into.(proto.Message)
	if countMessages(data, message.ProtoReflect().Descriptor()) > maxMessages {
		return fmt.Errorf("it has more than %d tensors and parameters", maxMessages)
	}
	return proto.UnmarshalOptions{DiscardUnknown: true}.Unmarshal(data, message)
}

// countMessages stops at damage, which Unmarshal then reports. No message here holds its own kind.
func countMessages(data []byte, of protoreflect.MessageDescriptor) (count int) {
	for len(data) > 0 {
		number, typ, length := protowire.ConsumeField(data)
		if length < 0 {
			break
		}
		if field := of.Fields().ByNumber(number); field != nil && field.Message() != nil && typ == protowire.BytesType {
			_, _, tagLength := protowire.ConsumeTag(data)
			inner, _ := protowire.ConsumeBytes(data[tagLength:])
			count += 1 + countMessages(inner, field.Message())
		}
		data = data[length:]
	}
	return count
}

func decodeMessage(m *inference.InferRequest) (*request, error) {
	r := &request{model: m.ModelName, version: m.ModelVersion, id: m.Id}
	switch raw := len(m.RawInputContents); {
	case len(m.Inputs) > maxTensors || len(m.Outputs) > maxTensors:
		return nil, errTooMany
	case raw > 0 && raw != len(m.Inputs):
		return nil, fmt.Errorf("there are %d inputs and %d raw_input_contents; give one for each, or none", len(m.Inputs), raw)
	}
	for i, input := range m.Inputs {
		t, err := decodeTensor(input, m.RawInputContents[min(i, len(m.RawInputContents)):])
		if err != nil {
			return nil, fmt.Errorf("tensor %s: %w", element.Quote(input.Name), err)
		}
		r.inputs = append(r.inputs, t)
	}
	for _, output := range m.Outputs {
		o := wantedOutput{name: output.Name}
		if err := o.setAll(output.Parameters); err != nil {
			return nil, err
		}
		r.outputs = append(r.outputs, o)
	}
	return r, r.setAll(m.Parameters)
}

func (p *parameters) setAll(given map[string]*inference.Parameter) error {
	for name, parameter := range given {
		text, isString := "", false
		switch v := parameter.GetValue().(type) {
		case *inference.Parameter_BoolParam:
			text = strconv.FormatBool(v.BoolParam)
		case *inference.Parameter_Int64Param:
			text = strconv.FormatInt(v.Int64Param, 10)
		case *inference.Parameter_Uint64Param:
			text = strconv.FormatUint(v.Uint64Param, 10)
		case *inference.Parameter_DoubleParam:
			text = strconv.FormatFloat(v.DoubleParam, 'f', -1, 64)
		case *inference.Parameter_StringParam:
			text, isString = v.StringParam, true
		default:
			continue
		}
		if err := p.set(name, text, isString); err != nil {
			return err
		}
	}
	return nil
}

// decodeTensor takes the elements from the first of raw, if there is one.
func decodeTensor(m *inference.Tensor, raw [][]byte) (t tensor.Tensor, err error) {
	shape := convertAll[int](m.Shape[:min(len(m.Shape), oip.MaxRank+1)])
	typ, err := oip.TypeOf(m.Datatype)
	if err := errors.Join(err, checkShape(shape), new(parameters).setAll(m.Parameters)); err != nil {
		return t, err
	}
	switch {
	case len(raw) == 0:
		t, err = fromContents(m.Name, typ, shape, m.Contents)
		return t, cmp.Or(err, errors.Unwrap(t.Err())) // without the tensor's name, which the caller adds
	case proto.Size(m.Contents) > 0:
		return t, errors.New("it has both contents and raw_input_contents")
	}
	return oip.ViewRaw(m.Name, typ, shape, raw[0])
}

func fromContents(name string, typ tensor.Type, shape []int, c *inference.Contents) (tensor.Tensor, error) {
	switch typ {
	case tensor.Bool:
		return tensor.New(name, c.GetBoolContents(), shape...), nil
	case tensor.Int8, tensor.Int16, tensor.Int32:
		return narrow(tensor.New(name, c.GetIntContents(), shape...), typ)
	case tensor.Uint8, tensor.Uint16, tensor.Uint32:
		return narrow(tensor.New(name, c.GetUintContents(), shape...), typ)
	case tensor.Int64:
		return tensor.New(name, c.GetInt64Contents(), shape...), nil
	case tensor.Uint64:
		return tensor.New(name, c.GetUint64Contents(), shape...), nil
	case tensor.Float32:
		return tensor.New(name, c.GetFp32Contents(), shape...), nil
	case tensor.Float64:
		return tensor.New(name, c.GetFp64Contents(), shape...), nil
	case tensor.String:
		texts := make([]string, len(c.GetBytesContents()))
		for i, text := range c.GetBytesContents() {
			texts[i] = string(text)
		}
		return tensor.New(name, texts, shape...), nil
	}
	return tensor.Tensor{}, fmt.Errorf("%s must be sent in raw_input_contents", oip.Datatype(typ))
}

// narrow converts integers, and refuses those that do not fit.
func narrow(wide tensor.Tensor, typ tensor.Type) (tensor.Tensor, error) {
	if wide.Err() != nil || wide.Type() == typ {
		return wide, errors.Unwrap(wide.Err())
	}
	b := element.NewBuilder(typ, wide.Len())
	for i := range wide.Len() {
		if err := b.Append(wide.Type(), wide.Bytes(), i); err != nil {
			return tensor.Tensor{}, err
		}
	}
	return b.Tensor(wide.Name(), wide.Shape()), nil
}
