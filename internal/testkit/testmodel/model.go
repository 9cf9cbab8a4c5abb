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
	b := message{}.int(1, int64(cmp.Or(m.IRVersion, DefaultIRVersion))).
		optionalString(2, m.Producer).optionalString(3, m.ProducerVersion).optionalString(4, m.Domain)
	if m.Version != 0 {
		b = b.int(5, m.Version)
	}
	b = b.optionalString(6, m.Doc).bytes(7, m.encode())
	b = repeated(b, 8, opsets, identity)
	for _, key := range slices.Sorted(maps.Keys(m.Metadata)) {
		b = b.bytes(14, keyValue(key, m.Metadata[key]))
	}
	return repeated(b, 25, m.Functions, func(f Function) message { return f.encode(opsets) })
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

func (m Model) opsets() []message {
	versions := map[string]int{"": DefaultOpset}
	for _, f := range m.Functions {
		versions[f.Domain] = cmp.Or(versions[f.Domain], 1)
	}
	maps.Copy(versions, m.Opsets)
	var opsets []message
	for _, domain := range slices.Sorted(maps.Keys(versions)) {
		opsets = append(opsets, message{}.string(1, domain).int(2, int64(versions[domain])))
	}
	return opsets
}

func (g Graph) encode() message {
	b := repeated(nil, 1, g.Nodes, Node.encode).string(2, cmp.Or(g.Name, "graph"))
	b = repeated(b, 5, g.Initializers, encodeTensor)
	b = repeated(b, 5, g.External, External.encode)
	b = repeated(b, 11, g.Inputs, func(s tensor.Spec) message {
		s.Optional = s.Optional && !g.initializes(s.Name)
		return encodeValueInfo(s)
	})
	b = repeated(b, 12, g.Outputs, encodeValueInfo)
	b = repeated(b, 13, g.ValueInfo, encodeValueInfo)
	return repeated(b, 15, g.Sparse, Sparse.encode)
}

func (g Graph) initializes(name string) bool {
	return slices.ContainsFunc(g.Initializers, func(t tensor.Tensor) bool { return t.Name() == name }) ||
		slices.ContainsFunc(g.External, func(e External) bool { return e.Tensor.Name() == name })
}

func (f Function) encode(opsets []message) message {
	b := message{}.string(1, f.Name).strings(4, f.Inputs).strings(5, f.Outputs).strings(6, f.Attributes)
	b = repeated(b, 7, f.Nodes, Node.encode)
	return repeated(b, 9, opsets, identity).string(10, f.Domain)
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
