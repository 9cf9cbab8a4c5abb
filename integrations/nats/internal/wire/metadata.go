package wire

import (
	"encoding/json"
	"errors"
	"fmt"

	"github.com/ortlane/ortlane/runtime/tensor"
)

// Signature is what a client must know of a model.
type Signature struct {
	Name            string
	Inputs, Outputs []tensor.Spec
}

// metadata is the protocol's model metadata.
type metadata struct {
	Name     string `json:"name"`
	Platform string `json:"platform"`
	Inputs   []spec `json:"inputs"`
	Outputs  []spec `json:"outputs"`
}

// spec has the protocol's three fields, and then the rest of a [tensor.Spec].
type spec struct {
	Name     string   `json:"name"`
	Datatype string   `json:"datatype"`
	Shape    []int    `json:"shape"`
	Axes     []string `json:"axes,omitempty"`
	AnyRank  bool     `json:"any_rank,omitempty"`
	Optional bool     `json:"optional,omitempty"`
	Key      string   `json:"key,omitempty"`
	Elem     *spec    `json:"elem,omitempty"`
}

// EncodeSignature returns the reply to a request for metadata.
func EncodeSignature(s Signature) Message {
	return newMessage(marshal(metadata{s.Name, "onnx_onnxv1", encodeSpecs(s.Inputs...), encodeSpecs(s.Outputs...)}))
}

func encodeSpecs(specs ...tensor.Spec) []spec {
	encoded := make([]spec, len(specs))
	for i, s := range specs {
		encoded[i] = spec{Name: s.Name, Datatype: datatypes[s.Type], Shape: append([]int{}, s.Shape...), Axes: s.Axes, AnyRank: s.AnyRank, Optional: s.Optional}
		if s.Key != tensor.Undefined {
			encoded[i].Key = datatypes[s.Key]
		}
		if s.Elem != nil {
			encoded[i].Elem = &encodeSpecs(*s.Elem)[0]
		}
	}
	return encoded
}

// DecodeSignature reads what EncodeSignature wrote.
func DecodeSignature(m Message) (Signature, error) {
	if err := CheckVersion(m.get(VersionHeader)); err != nil {
		return Signature{}, err
	}
	var doc metadata
	jsonErr := json.Unmarshal(m.Body, &doc)
	inputs, inputErr := decodeSpecs(doc.Inputs...)
	outputs, outputErr := decodeSpecs(doc.Outputs...)
	if err := errors.Join(jsonErr, inputErr, outputErr); err != nil {
		return Signature{}, fmt.Errorf("the model's metadata: %w", err)
	}
	return Signature{doc.Name, inputs, outputs}, nil
}

func decodeSpecs(encoded ...spec) (specs []tensor.Spec, err error) {
	for _, e := range encoded {
		s := tensor.Spec{Name: e.Name, AnyRank: e.AnyRank, Optional: e.Optional}
		if len(e.Shape) > 0 {
			s.Shape, s.Axes = e.Shape, make([]string, len(e.Shape))
			copy(s.Axes, e.Axes)
		}
		if s.Type, err = typeOf(e.Datatype); err == nil && e.Key != "" {
			s.Key, err = typeOf(e.Key)
		}
		if err != nil {
			return nil, err
		}
		if e.Elem != nil {
			elem, err := decodeSpecs(*e.Elem)
			if err != nil {
				return nil, err
			}
			s.Elem = &elem[0]
		}
		specs = append(specs, s)
	}
	return specs, nil
}
