package oip

import "github.com/ortlane/ortlane/runtime/tensor"

// Metadata is the protocol's model metadata.
type Metadata struct {
	Name     string `json:"name"`
	Platform string `json:"platform"`
	Inputs   []Spec `json:"inputs"`
	Outputs  []Spec `json:"outputs"`
}

// Spec has the protocol's three fields, and then the rest of a [tensor.Spec].
type Spec struct {
	Name     string   `json:"name"`
	Datatype string   `json:"datatype"`
	Shape    []int    `json:"shape"`
	Axes     []string `json:"axes,omitempty"`
	AnyRank  bool     `json:"any_rank,omitempty"`
	Optional bool     `json:"optional,omitempty"`
	Key      string   `json:"key,omitempty"`
	Elem     *Spec    `json:"elem,omitempty"`
}

// EncodeSpecs describes specs in full.
func EncodeSpecs(specs ...tensor.Spec) []Spec {
	encoded := make([]Spec, len(specs))
	for i, s := range specs {
		encoded[i] = Spec{Name: s.Name, Datatype: datatypes[s.Type], Shape: append([]int{}, s.Shape...), Axes: s.Axes, AnyRank: s.AnyRank, Optional: s.Optional}
		if s.Key != tensor.Undefined {
			encoded[i].Key = datatypes[s.Key]
		}
		if s.Elem != nil {
			encoded[i].Elem = &EncodeSpecs(*s.Elem)[0]
		}
	}
	return encoded
}

// DecodeSpecs is the inverse of [EncodeSpecs].
func DecodeSpecs(encoded ...Spec) (specs []tensor.Spec, err error) {
	for _, e := range encoded {
		s := tensor.Spec{Name: e.Name, AnyRank: e.AnyRank, Optional: e.Optional}
		if len(e.Shape) > 0 {
			s.Shape, s.Axes = e.Shape, make([]string, len(e.Shape))
			copy(s.Axes, e.Axes)
		}
		if s.Type, err = TypeOf(e.Datatype); err == nil && e.Key != "" {
			s.Key, err = TypeOf(e.Key)
		}
		if err != nil {
			return nil, err
		}
		if e.Elem != nil {
			elem, err := DecodeSpecs(*e.Elem)
			if err != nil {
				return nil, err
			}
			s.Elem = &elem[0]
		}
		specs = append(specs, s)
	}
	return specs, nil
}
