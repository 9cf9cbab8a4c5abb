package testmodel

import (
	"fmt"
	"math"
	"strings"

	"github.com/ortlane/ortlane/runtime/tensor"
)

// The sizes of a [Decoder].
const (
	DecoderVocabulary = 600
	DecoderLayers     = 2
	DecoderHeads      = 2
	DecoderHeadWidth  = 16

	decoderWidth = DecoderHeads * DecoderHeadWidth
)

// Decoder describes a small language model with random weights, and with the inputs and outputs that exporters give one.
// The last token of its vocabulary has NaN for its embedding.
type Decoder struct {
	Seed    uint64
	Context int // the positions that it has
	// Fused makes it as ONNX Runtime's model builder does, with GroupQueryAttention. Otherwise it is as
	// Optimum's, which concatenate and take "position_ids".
	Fused bool
	// Window, if above 0, limits the attention of one that concatenates to so many tokens.
	Window int
}

// Model builds the decoder.
func (d Decoder) Model() Model {
	m := Model{Opsets: map[string]int{"com.microsoft": 1}}
	m.Inputs = []tensor.Spec{Spec("input_ids", tensor.Int64, "batch", "new"), Spec("attention_mask", tensor.Int64, "batch", "total")}
	m.Outputs = []tensor.Spec{Spec("logits", tensor.Float32, "batch", "new", DecoderVocabulary)}
	weight := func(name string, scale float32, shape ...int) []float32 {
		t := Random(d.Seed+uint64(len(m.Initializers)), name, shape...)
		m.Initializers = append(m.Initializers, t)
		values, _ := tensor.Data[float32](t) // They are floats.
		for i := range values {
			values[i] *= scale
		}
		return values
	}
	for n := range int64(3) {
		m.Initializers = append(m.Initializers, tensor.New(fmt.Sprint("scalar", n), []int64{n}), tensor.New(fmt.Sprint("list", n), []int64{n}, 1))
	}
	embeddings := weight("embeddings", 1, DecoderVocabulary, decoderWidth)
	embeddings[len(embeddings)-1] = float32(math.NaN())
	m.Nodes = []Node{Op("Gather", "embeddings input_ids", "embedded")}
	attend := d.concatenatingAttention
	if d.Fused {
		attend = d.fusedAttention
		d.addLengths(&m)
	} else {
		weight("positions", 1, d.Context, decoderWidth)
		d.addMask(&m)
	}
	for layer := range DecoderLayers {
		for _, part := range []string{"key", "value"} {
			m.Inputs = append(m.Inputs, Spec(fmt.Sprintf("past_key_values.%d.%s", layer, part), tensor.Float32, "batch", DecoderHeads, "past", DecoderHeadWidth))
			m.Outputs = append(m.Outputs, Spec(fmt.Sprintf("present.%d.%s", layer, part), tensor.Float32, "batch", DecoderHeads, "total", DecoderHeadWidth))
		}
		for _, name := range []string{"wq", "wk", "wv", "wo"} {
			weight(fmt.Sprint(name, layer), 0.3, decoderWidth, decoderWidth)
		}
		// In these names, # stands for the layer's number and + for the next one's.
		number := strings.NewReplacer("#", fmt.Sprint(layer), "+", fmt.Sprint(layer+1))
		op := func(op, inputs, outputs string, attributes ...Attribute) {
			m.Nodes = append(m.Nodes, Op(op, number.Replace(inputs), number.Replace(outputs), attributes...))
		}
		for _, part := range []string{"q", "k", "v"} {
			op("MatMul", "x# w"+part+"#", part+"#")
		}
		attend(op)
		op("MatMul", "attended# wo#", "projected#")
		op("Tanh", "projected#", "squashed#")
		op("Add", "x# squashed#", "x+")
	}
	weight("head", 1, decoderWidth, DecoderVocabulary)
	m.Nodes = append(m.Nodes, Op("MatMul", fmt.Sprint("x", DecoderLayers, " head"), "logits"))
	return m
}

type addOp func(op, inputs, outputs string, attributes ...Attribute)

func (d Decoder) addLengths(m *Model) {
	cos, sin := make([]float32, d.Context*DecoderHeadWidth/2), make([]float32, d.Context*DecoderHeadWidth/2)
	for i := range cos {
		position, pair := i/(DecoderHeadWidth/2), i%(DecoderHeadWidth/2)
		s, c := math.Sincos(float64(position) / math.Pow(3, float64(pair)))
		cos[i], sin[i] = float32(c), float32(s)
	}
	m.Initializers = append(m.Initializers, tensor.New("cos", cos, d.Context, DecoderHeadWidth/2), tensor.New("sin", sin, d.Context, DecoderHeadWidth/2))
	m.Nodes = append(m.Nodes,
		Op("Identity", "embedded", "x0"),
		Op("ReduceSum", "attention_mask list1", "counts", Int("keepdims", 0)),
		Op("Sub", "counts list1", "lasts"),
		Op("Cast", "lasts", "lengths", Int("to", int(tensor.Int32))),
		Op("Shape", "attention_mask", "mask_shape"),
		Op("Gather", "mask_shape scalar1", "columns"),
		Op("Cast", "columns", "total", Int("to", int(tensor.Int32))))
}

func (Decoder) fusedAttention(op addOp) {
	op("com.microsoft.GroupQueryAttention", "q# k# v# past_key_values.#.key past_key_values.#.value lengths total cos sin",
		"attended# present.#.key present.#.value", Int("num_heads", DecoderHeads), Int("kv_num_heads", DecoderHeads), Int("do_rotary", 1))
}

func (d Decoder) addMask(m *Model) {
	m.Inputs = append(m.Inputs, Spec("position_ids", tensor.Int64, "batch", "new"))
	m.Initializers = append(m.Initializers,
		tensor.New("keep", []float32{0}), tensor.New("drop", []float32{float32(math.Inf(-1))}), tensor.New("scale", []float32{0.25}),
		tensor.New("middle", []int64{1, 2}, 2), tensor.New("by_head", []int64{0, 0, DecoderHeads, DecoderHeadWidth}, 4), tensor.New("joined", []int64{0, 0, decoderWidth}, 3))
	m.Nodes = append(m.Nodes,
		Op("Gather", "positions position_ids", "placed"),
		Op("Add", "embedded placed", "x0"),
		Op("Shape", "past_key_values.0.key", "past_shape"),
		Op("Gather", "past_shape scalar2", "cached"),
		Op("Shape", "input_ids", "ids_shape"),
		Op("Gather", "ids_shape scalar1", "added"),
		Op("Add", "cached added", "total"),
		Op("Range", "scalar0 total scalar1", "keys"),
		Op("Range", "cached total scalar1", "query_row"),
		Op("Unsqueeze", "query_row list1", "queries"),
		Op("LessOrEqual", "keys queries", "causal"),
		Op("Cast", "attention_mask", "real", Int("to", int(tensor.Bool))),
		Op("Unsqueeze", "real middle", "real_keys"),
		Op("And", "causal real_keys", "seen"))
	seen := "seen"
	if d.Window > 0 {
		seen, m.Initializers = "seen_near", append(m.Initializers, tensor.New("window", []int64{int64(d.Window)}))
		m.Nodes = append(m.Nodes, Op("Add", "keys window", "horizons"), Op("Greater", "horizons queries", "near"), Op("And", "seen near", seen))
	}
	m.Nodes = append(m.Nodes, Op("Where", seen+" keep drop", "bias"))
}

func (Decoder) concatenatingAttention(op addOp) {
	for _, part := range []string{"q", "k", "v"} {
		op("Reshape", part+"# by_head", part+"_split#")
		op("Transpose", part+"_split#", part+"_heads#", Ints("perm", 0, 2, 1, 3))
	}
	op("Concat", "past_key_values.#.key k_heads#", "present.#.key", Int("axis", -2))
	op("Concat", "past_key_values.#.value v_heads#", "present.#.value", Int("axis", -2))
	op("Transpose", "present.#.key", "across#", Ints("perm", 0, 1, 3, 2))
	op("MatMul", "q_heads# across#", "products#")
	op("Mul", "products# scale", "scaled#")
	op("Add", "scaled# bias", "scores#")
	op("Softmax", "scores#", "weights#", Int("axis", -1))
	op("MatMul", "weights# present.#.value", "mixed#")
	op("Transpose", "mixed#", "by_token#", Ints("perm", 0, 2, 1, 3))
	op("Reshape", "by_token# joined", "attended#")
}

// Prompt returns the inputs with which plain ONNX Runtime gives the logits of ids, with no cache.
func (d Decoder) Prompt(ids []int64) tensor.List {
	mask, positions := make([]int64, len(ids)), make([]int64, len(ids))
	for i := range ids {
		mask[i], positions[i] = 1, int64(i)
	}
	inputs := tensor.List{tensor.New("input_ids", ids, 1, len(ids)), tensor.New("attention_mask", mask, 1, len(ids))}
	if !d.Fused {
		inputs = append(inputs, tensor.New("position_ids", positions, 1, len(ids)))
	}
	for i := range 2 * DecoderLayers {
		name := fmt.Sprintf("past_key_values.%d.%s", i/2, [...]string{"key", "value"}[i%2])
		inputs = append(inputs, tensor.Zeros(name, tensor.Float32, 1, DecoderHeads, 0, DecoderHeadWidth))
	}
	return inputs
}
