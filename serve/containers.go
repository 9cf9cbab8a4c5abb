package serve

import (
	"fmt"
	"slices"

	"github.com/ortlane/ortlane/internal/jsontensor"
	"github.com/ortlane/ortlane/internal/layout"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// The protocol has no sequences or maps, such as scikit-learn's classifiers give. They travel as
// one string of JSON, which every client can carry. An optional value that is absent is left out.

func isContainer(typ tensor.Type) bool { return typ == tensor.SequenceType || typ == tensor.MapType }

// pack changes values into what travels, in place.
func pack(values tensor.List) tensor.List {
	for i, t := range values {
		if isContainer(t.Type()) {
			values[i] = tensor.New(t.Name(), []string{string(jsontensor.AppendExact(nil, t))}, 1)
		}
	}
	return slices.DeleteFunc(values, tensor.Tensor.IsNone)
}

// unpack restores the containers among values, in place. It asks for the specs only if there may be one.
func unpack(values tensor.List, specsOf func() []tensor.Spec) (err error) {
	var specs []tensor.Spec
	for i, t := range values {
		if t.Type() != tensor.String || t.Len() != 1 {
			continue
		}
		if specs == nil {
			specs = specsOf()
		}
		at := slices.IndexFunc(specs, func(s tensor.Spec) bool { return s.Name == t.Name() || t.Name() == "" && len(specs) == 1 })
		if at < 0 || !isContainer(specs[at].Type) {
			continue
		}
		d := jsontensor.Decoder{Scanner: jsontensor.Scanner{Text: layout.Strings(t)[0]}, Rules: jsontensor.Strict{}}
		if values[i], err = d.Whole(specs[at]); err != nil {
			return fmt.Errorf("%v must be JSON in one string: %w", specs[at], err)
		}
	}
	return nil
}
