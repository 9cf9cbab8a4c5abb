// Package testmodel builds ONNX models in Go, so that tests need no Python and no model files.
//
// A model is a plain struct, to be written as a literal or changed after a constructor made it:
//
//	path := testmodel.Model{Graph: testmodel.Graph{
//		Inputs:  []tensor.Spec{testmodel.Spec("x", tensor.Float32, "batch", 4)},
//		Outputs: []tensor.Spec{testmodel.Spec("y", tensor.Float32, "batch", 4)},
//		Nodes:   []testmodel.Node{testmodel.Op("Softmax", "x", "y", testmodel.Int("axis", 1))},
//	}}.Write(t)
//
// Nothing checks that a model is valid, since tests need invalid ones too. What cannot be
// encoded at all, such as a tensor that carries an error, panics.
package testmodel

import (
	"cmp"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/ortlane/ortlane/internal/onnxfile"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// The versions that a [Model] has unless it says otherwise.
const (
	DefaultIRVersion = 10
	DefaultOpset     = 21
)

// Model is an ONNX model.
type Model struct {
	Graph
	// Opsets gives the version of each operator domain. The standard domain, "", is at
	// DefaultOpset unless listed, and the domains of Functions are at 1.
	Opsets    map[string]int
	IRVersion int // 0 means DefaultIRVersion
	Functions []Function

	Producer        string
	ProducerVersion string
	Domain          string
	Version         int64
	Doc             string
	Metadata        map[string]string

	// Files are written beside the model by Write, by their slash-separated relative paths.
	Files map[string][]byte
}

// Graph is a model's main graph, or the body of a node such as If or Loop.
type Graph struct {
	Name string // "" means "graph"
	// Inputs that are Optional get an optional type, unless an initializer has their name.
	Inputs       []tensor.Spec
	Outputs      []tensor.Spec
	Nodes        []Node
	Initializers []tensor.Tensor // stored in the model, as raw bytes or strings
	External     []External      // initializers stored in other files
	Sparse       []Sparse
	ValueInfo    []tensor.Spec
}

// Function is an operator that a model defines for itself.
type Function struct {
	Domain     string
	Name       string
	Inputs     []string
	Outputs    []string
	Attributes []string // the names that the body may use through [Ref]
	Nodes      []Node
}

// Bytes returns the content of the model's .onnx file.
func (m Model) Bytes() []byte {
	opsets := m.opsets()
	model := onnxfile.Model{
		IRVersion: int64(cmp.Or(m.IRVersion, DefaultIRVersion)), Opsets: opsets, Graph: m.build(),
		Functions: each(m.Functions, func(f Function) *onnxfile.Function { return f.build(opsets) }),
	}
	return model.Encode(onnxfile.Metadata{
		Producer: m.Producer, ProducerVersion: m.ProducerVersion, Domain: m.Domain, Version: m.Version, Doc: m.Doc, Properties: m.Metadata,
	})
}

// Write writes the model and its Files to a new temporary folder, and returns the model's path.
func (m Model) Write(tb testing.TB) string {
	tb.Helper()
	path := filepath.Join(tb.TempDir(), "model.onnx")
	m.WriteFile(tb, path)
	return path
}

// WriteFile writes the model to path and its Files beside it, making folders as needed.
func (m Model) WriteFile(tb testing.TB, path string) {
	tb.Helper()
	writeFile(tb, path, m.Bytes())
	for name, data := range m.Files {
		writeFile(tb, filepath.Join(filepath.Dir(path), filepath.FromSlash(name)), data)
	}
}

// WithExternalData returns m with the main graph's initializers, other than strings, moved
// to the file at location, each at an offset that is a multiple of align.
func (m Model) WithExternalData(location string, align int) Model {
	var file []byte
	inline := m.Initializers
	m.Initializers, m.External = nil, slices.Clone(m.External)
	for _, t := range inline {
		if t.Type() == tensor.String {
			m.Initializers = append(m.Initializers, t)
			continue
		}
		file = append(file, make([]byte, (align-len(file)%align)%align)...)
		m.External = append(m.External, External{Tensor: t, Location: location, Offset: int64(len(file)), Length: int64(len(t.Bytes()))})
		file = append(file, t.Bytes()...)
	}
	files := map[string][]byte{}
	maps.Copy(files, m.Files)
	files[location] = file
	m.Files = files
	return m
}

func (m Model) opsets() []onnxfile.Opset {
	versions := map[string]int{"": DefaultOpset}
	for _, f := range m.Functions {
		versions[f.Domain] = cmp.Or(versions[f.Domain], 1)
	}
	maps.Copy(versions, m.Opsets)
	return each(slices.Sorted(maps.Keys(versions)), func(domain string) onnxfile.Opset {
		return onnxfile.Opset{Domain: domain, Version: int64(versions[domain])}
	})
}

func (g Graph) build() *onnxfile.Graph {
	inputs := each(g.Inputs, func(s tensor.Spec) tensor.Spec {
		s.Optional = s.Optional && !g.initializes(s.Name)
		return s
	})
	return &onnxfile.Graph{
		Name: cmp.Or(g.Name, "graph"), Nodes: each(g.Nodes, Node.build), Inputs: inputs, Outputs: g.Outputs, ValueInfo: g.ValueInfo,
		Initializers:       append(each(g.Initializers, constant), each(g.External, External.build)...),
		SparseInitializers: each(g.Sparse, Sparse.build),
	}
}

func (g Graph) initializes(name string) bool {
	return slices.ContainsFunc(g.Initializers, func(t tensor.Tensor) bool { return t.Name() == name }) ||
		slices.ContainsFunc(g.External, func(e External) bool { return e.Tensor.Name() == name })
}

func (f Function) build(opsets []onnxfile.Opset) *onnxfile.Function {
	return &onnxfile.Function{
		Name: f.Name, Domain: f.Domain, Inputs: f.Inputs, Outputs: f.Outputs, Attributes: f.Attributes,
		Nodes: each(f.Nodes, Node.build), Opsets: opsets,
	}
}

func writeFile(tb testing.TB, path string, data []byte) {
	tb.Helper()
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		tb.Fatal(err)
	}
	if err := os.WriteFile(path, data, 0o644); err != nil {
		tb.Fatal(err)
	}
}
