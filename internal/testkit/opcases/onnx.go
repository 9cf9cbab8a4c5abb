package opcases

import (
	"fmt"
	"os"
	"path/filepath"

	"github.com/ortlane/ortlane/internal/onnxfile"
	"github.com/ortlane/ortlane/internal/testkit/testmodel"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// FromONNX returns those of ONNX's test cases, in the folders of dir, that are one node on plain tensors.
func FromONNX(dir string) (cases []Case) {
	for _, path := range must(filepath.Glob(filepath.Join(dir, "*", "model.onnx"))) {
		if c, ok := read(path); ok {
			cases = append(cases, c)
		}
	}
	return cases
}

func read(path string) (c Case, ok bool) {
	file := must(onnxfile.Parse(must(os.ReadFile(path))))
	g, folder := file.Graph, filepath.Dir(path)
	if len(g.Nodes) != 1 || len(g.Initializers) > 0 || len(g.Inputs) == 0 {
		return c, false
	}
	n := g.Nodes[0]
	c = Case{
		Name:   n.OpType + "/" + filepath.Base(folder),
		Node:   testmodel.Node{Op: n.OpType, Domain: n.Domain, Inputs: n.Inputs, Outputs: n.Outputs},
		Opsets: map[string]int{},
	}
	for _, opset := range file.Opsets {
		c.Opsets[opset.Domain] = int(opset.Version)
	}
	for _, a := range n.Attributes {
		converted, ok := convert(a)
		if !ok {
			return c, false
		}
		c.Node.Attributes = append(c.Node.Attributes, converted)
	}
	for i, spec := range g.Inputs {
		if spec.Optional || spec.Type.Bits() < 8 && spec.Type != tensor.String {
			return c, false
		}
		data := must(os.ReadFile(filepath.Join(folder, "test_data_set_0", fmt.Sprintf("input_%d.pb", i))))
		c.Inputs = append(c.Inputs, must(onnxfile.ParseValue(data, spec)))
	}
	return c, true
}

func convert(a *onnxfile.Attribute) (_ testmodel.Attribute, ok bool) {
	switch a.Type {
	case onnxfile.AttrFloat:
		return testmodel.Float(a.Name, a.Float), true
	case onnxfile.AttrInt:
		return testmodel.Int(a.Name, int(a.Int)), true
	case onnxfile.AttrString:
		return testmodel.String(a.Name, a.String), true
	case onnxfile.AttrTensor:
		return testmodel.Tensor(a.Name, must(a.Tensor.Value())), true
	case onnxfile.AttrFloats:
		return testmodel.Floats(a.Name, a.Floats...), true
	case onnxfile.AttrStrings:
		return testmodel.Strings(a.Name, a.Strings...), true
	case onnxfile.AttrInts:
		ints := make([]int, len(a.Ints))
		for i, v := range a.Ints {
			ints[i] = int(v)
		}
		return testmodel.Ints(a.Name, ints...), true
	}
	return testmodel.Attribute{}, false
}
