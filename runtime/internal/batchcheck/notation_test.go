package batchcheck

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/ortlane/ortlane/internal/testkit/testmodel"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// The tests write their models in a notation of one line for each graph:
//
//	x[B,4] ids:i[B,L] -> y n:i | t = Relu x; y = !Softmax t axis=0; n = Shape ids
//
// A value is float32 unless a letter follows its name. An input of a node may be a constant:
// 1, 1.0, [1,2], [1.0,2.0], true, w[4,3] for random weights, or a name in triangles. "!" names the node "culprit".
// Later lines define subgraphs, as in "body: x -> y | …", for an attribute such as body=@body,
// and functions, as in "local.F: x -> y | …". In those, axis=$a takes the caller's attribute a.

var typeLetters = map[string]tensor.Type{
	"": tensor.Float32, "i": tensor.Int64, "j": tensor.Int32, "b": tensor.Bool, "s": tensor.String, "u": tensor.Uint8,
}

// triangles are square tables of booleans, by their names.
var triangles = map[string]func(row, column int) bool{
	"lower": func(row, column int) bool { return column <= row },
	"below": func(row, column int) bool { return column < row },
	"upper": func(row, column int) bool { return column >= row },
}

var (
	specPattern  = regexp.MustCompile(`^(\w+):?(\w?)(\[.*\])?$`)
	labelPattern = regexp.MustCompile(`^([\w.]+): `)
)

// notation is one model while it is parsed.
type notation struct {
	graphs    map[string]string
	constants int
	model     testmodel.Model
}

func parseModel(text string) testmodel.Model {
	lines := strings.Split(strings.ReplaceAll(text, ";\n", ";"), "\n")
	n := &notation{graphs: map[string]string{}}
	n.model.Opsets = map[string]int{"ai.onnx.ml": 3, "com.microsoft": 1}
	for _, line := range lines[1:] {
		line = strings.TrimSpace(line)
		label := labelPattern.FindStringSubmatch(line)
		n.graphs[label[1]] = line[len(label[0]):]
		if label[1] == "opset" {
			n.model.Opsets[""] = must(strconv.Atoi(n.graphs["opset"]))
		}
		if domain, name, isFunction := strings.Cut(label[1], "."); isFunction {
			g := n.graph(n.graphs[label[1]])
			n.model.Functions = append(n.model.Functions, testmodel.Function{
				Domain: domain, Name: name, Inputs: namesOf(g.Inputs), Outputs: namesOf(g.Outputs), Attributes: []string{"a"}, Nodes: g.Nodes,
			})
		}
	}
	n.model.Graph = n.graph(lines[0])
	return n.model
}

func (n *notation) graph(text string) (g testmodel.Graph) {
	signature, body, _ := strings.Cut(text, "|")
	inputs, outputs, _ := strings.Cut(signature, "->")
	g.Inputs, g.Outputs = parseSpecs(inputs), parseSpecs(outputs)
	for statement := range strings.SplitSeq(body, ";") {
		results, call, _ := strings.Cut(statement, " = ")
		words := strings.Fields(call)
		var operands []string
		var attributes []testmodel.Attribute
		for _, word := range words[1:] {
			if name, value, isAttribute := strings.Cut(word, "="); isAttribute {
				attributes = append(attributes, n.attribute(name, value))
				continue
			}
			if constant, isConstant := n.constant(word); isConstant {
				n.constants++
				word = fmt.Sprint("constant", n.constants)
				g.Nodes = append(g.Nodes, testmodel.Op("Constant", "", word, testmodel.Tensor("value", constant)))
			}
			operands = append(operands, word)
		}
		op, guilty := strings.CutPrefix(words[0], "!")
		op = strings.NewReplacer("ml:", "ai.onnx.ml.", "ms:", "com.microsoft.").Replace(op)
		node := testmodel.Op(op, strings.Join(operands, " "), results, attributes...)
		if guilty {
			node.Name = "culprit"
		}
		g.Nodes = append(g.Nodes, node)
	}
	return g
}

func parseSpecs(text string) (specs []tensor.Spec) {
	for word := range strings.FieldsSeq(text) {
		parts := specPattern.FindStringSubmatch(word)
		if parts[3] == "" {
			specs = append(specs, testmodel.AnyRank(parts[1], typeLetters[parts[2]]))
			continue
		}
		var axes []any
		for _, axis := range items(parts[3]) {
			if size, err := strconv.Atoi(axis); err == nil {
				axes = append(axes, size)
			} else {
				axes = append(axes, axis)
			}
		}
		specs = append(specs, testmodel.Spec(parts[1], typeLetters[parts[2]], axes...))
	}
	return specs
}

func (n *notation) constant(word string) (tensor.Tensor, bool) {
	var shape []int
	if word[0] == '[' {
		shape = []int{len(items(word))}
	}
	switch {
	case word == "true" || word == "false":
		return tensor.New("", []bool{word == "true"}), true
	case triangles[word] != nil:
		const side = 16
		return filled("", []int{side, side}, side*side, func(i int) bool { return triangles[word](i/side, i%side) }), true
	case strings.HasPrefix(word, "w["):
		return testmodel.Random(uint64(n.constants), "", numbers[int](word[1:])...), true
	case !strings.ContainsAny(word[:1], "[-0123456789"):
		return tensor.Tensor{}, false
	case isFloat(word):
		return tensor.New("", numbers[float32](word), shape...), true
	}
	return tensor.New("", numbers[int64](word), shape...), true
}

func (n *notation) attribute(name, value string) testmodel.Attribute {
	isList, isNumber := value[0] == '[', strings.ContainsAny(strings.TrimPrefix(value, "[")[:1], "-0123456789")
	switch {
	case value[0] == '@':
		return testmodel.Subgraph(name, n.graph(n.graphs[value[1:]]))
	case value[0] == '$':
		return testmodel.Ref(testmodel.Int(name, 0), value[1:])
	case isList && !isNumber:
		return testmodel.Strings(name, items(value)...)
	case !isNumber:
		return testmodel.String(name, value)
	case isList && isFloat(value):
		return testmodel.Floats(name, numbers[float32](value)...)
	case isList:
		return testmodel.Ints(name, numbers[int](value)...)
	case isFloat(value):
		return testmodel.Float(name, numbers[float32](value)[0])
	}
	return testmodel.Int(name, numbers[int](value)[0])
}

func isFloat(word string) bool { return strings.ContainsAny(word, ".ei") } // as in 1.5, 1e9 and -inf

func items(list string) []string {
	return strings.FieldsFunc(list, func(r rune) bool { return strings.ContainsRune("[,]", r) })
}

func numbers[T int | int64 | float32](list string) (values []T) {
	for _, item := range items(list) {
		values = append(values, T(must(strconv.ParseFloat(item, 64))))
	}
	return values
}

func namesOf(specs []tensor.Spec) (names []string) {
	for _, spec := range specs {
		names = append(names, spec.Name)
	}
	return names
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}
