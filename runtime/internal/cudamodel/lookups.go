package cudamodel

import (
	"slices"

	"github.com/ortlane/ortlane/internal/onnxfile"
	"github.com/ortlane/ortlane/runtime/lane"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// lookup is a node's use of one value as indices into an axis of another.
type lookup struct {
	table, indices string
	axis           int
	fromEnd        bool // a negative index counts from the end
}

func lookupsOf(n *onnxfile.Node) []lookup {
	input := func(i int) string {
		if i >= len(n.Inputs) {
			return ""
		}
		return n.Inputs[i]
	}
	axis := func(name string) int {
		if a := n.Attribute(name); a != nil {
			return int(a.Int)
		}
		return 0
	}
	switch n.Operator() {
	case "Gather", "GatherElements":
		return []lookup{{input(0), input(1), axis("axis"), true}}
	case "com.microsoft.GatherBlockQuantized":
		return []lookup{{input(0), input(1), axis("gather_axis"), true}}
	case "com.microsoft.EmbedLayerNormalization":
		return []lookup{{table: input(2), indices: input(0)}, {table: input(4), indices: input(1)}, {table: input(3), indices: input(8)}}
	}
	return nil
}

// tokenTypes is the length of a table of token types, which is too short to be one of positions.
const tokenTypes = 2

// findLookups relies on the order of the nodes, in which a value is made before it is used.
func findLookups(g *onnxfile.Graph) (ranges map[string]lane.IndexRange, tables []int) {
	shapes := map[string][]int{}   // of the tables
	sources := map[string]string{} // the input whose elements a value has
	for name, t := range constants(g) {
		shapes[name] = t.Dims
	}
	for _, spec := range g.Inputs {
		if _, overridable := shapes[spec.Name]; overridable && spec.Shape != nil {
			shapes[spec.Name] = spec.Shape
		}
		if spec.Type == tensor.Int32 || spec.Type == tensor.Int64 {
			sources[spec.Name] = spec.Name
		}
	}
	ranges = map[string]lane.IndexRange{}
	for _, n := range g.Nodes {
		if len(n.Inputs) == 0 || len(n.Outputs) == 0 {
			continue
		}
		in, out := n.Inputs[0], n.Outputs[0]
		if to := castTo(n); slices.Contains(moveElements, n.Operator()) || to == tensor.Int32 || to == tensor.Int64 {
			sources[out] = sources[in]
		}
		switch n.OpType {
		case "Identity", "Cast", "DequantizeLinear":
			shapes[out] = shapes[in]
		case "Transpose": // as where a decoder's embeddings are tied to its last layer
			shapes[out] = transposed(shapes[in], n)
		}
		for _, l := range lookupsOf(n) {
			shape := shapes[l.table]
			if l.axis < 0 {
				l.axis += len(shape)
			}
			if l.axis < 0 || l.axis >= len(shape) || shape[l.axis] < 0 {
				continue
			}
			switch input, size := sources[l.indices], shape[l.axis]; {
			case input != "":
				narrow(ranges, input, int64(size), l.fromEnd)
			case len(shape) == 2 && size > tokenTypes:
				tables = append(tables, size)
			}
		}
	}
	return ranges, tables
}

func narrow(ranges map[string]lane.IndexRange, input string, size int64, fromEnd bool) {
	valid := lane.IndexRange{Max: size - 1}
	if fromEnd {
		valid.Min = -size
	}
	if other, known := ranges[input]; known {
		valid = lane.IndexRange{Min: max(valid.Min, other.Min), Max: min(valid.Max, other.Max)}
	}
	ranges[input] = valid
}

// transposed returns nil for an order that ORT refuses.
func transposed(shape []int, n *onnxfile.Node) []int {
	order := n.Attribute("perm")
	if order == nil {
		shape = slices.Clone(shape)
		slices.Reverse(shape)
		return shape
	}
	var moved []int
	for _, axis := range order.Ints {
		if axis < 0 || axis >= int64(len(shape)) {
			return nil
		}
		moved = append(moved, shape[axis])
	}
	return moved
}
