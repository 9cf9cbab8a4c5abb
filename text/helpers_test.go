package text_test

import (
	"fmt"
	"log/slog"
	"maps"
	"math"
	"path/filepath"
	"strings"
	"testing"

	"github.com/ortlane/ortlane/internal/testkit/orttest"
	"github.com/ortlane/ortlane/internal/testkit/testmodel"
	"github.com/ortlane/ortlane/runtime"
	"github.com/ortlane/ortlane/runtime/tensor"
	"github.com/ortlane/ortlane/text"
)

func TestMain(m *testing.M) { orttest.Main(m) }

// must is called as must(f())(t).
func must[T any](v T, err error) func(testing.TB) T {
	return func(tb testing.TB) T {
		tb.Helper()
		if err != nil {
			tb.Fatal(err)
		}
		return v
	}
}

// open returns a runtime, and what it logs as warnings.
func open(t *testing.T) (*runtime.Runtime, *strings.Builder) {
	var log strings.Builder
	logger := slog.New(slog.NewTextHandler(&log, nil))
	rt := must(runtime.Open(t.Context(), runtime.Config{Library: orttest.Library(t).Path(), Logger: logger}))(t)
	t.Cleanup(func() { _ = rt.Close() })
	return rt, &log
}

// The toy tokenizer gives the words a to f the ids 4 to 9, and does not fold case.
const (
	cls, sep, unknown = 1, 2, 3
	vocabulary, width = 10, 3

	toyTokenizer = `{
	"added_tokens": [{"id": 1, "content": "[CLS]", "special": true}, {"id": 2, "content": "[SEP]", "special": true}],
	"pre_tokenizer": {"type": "BertPreTokenizer"},
	"post_processor": {"type": "BertProcessing", "cls": ["[CLS]", 1], "sep": ["[SEP]", 2]},
	"model": {"type": "WordPiece", "unk_token": "[UNK]", "continuing_subword_prefix": "##", "max_input_chars_per_word": 100,
		"vocab": {"[PAD]": 0, "[CLS]": 1, "[SEP]": 2, "[UNK]": 3, "a": 4, "b": 5, "c": 6, "d": 7, "e": 8, "f": 9}}}`
)

// idsOf is what the toy tokenizer should make of words.
func idsOf(words string) []int64 {
	ids := []int64{cls}
	for word := range strings.FieldsSeq(words) {
		if i := strings.Index("abcdef", word); i >= 0 {
			ids = append(ids, int64(4+i))
		} else {
			ids = append(ids, unknown)
		}
	}
	return append(ids, sep)
}

// element is value i of the toy model's vector for a token.
func element(id int64, i int) float64 { return math.Sin(float64((id + 1) * int64(i+2))) }

func tokenVector(id int64) []float64 {
	return []float64{element(id, 0), element(id, 1), element(id, 2)}
}

// weightedSum adds up the tokens' vectors, each times the weight of its position.
func weightedSum(ids []int64, weight func(position int) float64) []float64 {
	sum := make([]float64, width)
	for position, id := range ids {
		for i := range sum {
			sum[i] += weight(position) * element(id, i)
		}
	}
	return sum
}

func mean(ids []int64) []float64 {
	return weightedSum(ids, func(int) float64 { return 1 / float64(len(ids)) })
}

func unit(v []float64) (scaled []float64) {
	length := 0.0
	for _, x := range v {
		length = math.Hypot(length, x)
	}
	for _, x := range v {
		scaled = append(scaled, x/length)
	}
	return scaled
}

func near(got []float32, want []float64) error {
	same := len(got) == len(want)
	for i := 0; same && i < len(got); i++ {
		same = math.Abs(float64(got[i])-want[i]) < 1e-4
	}
	if !same {
		return fmt.Errorf("got %v, want %.5f", got, want)
	}
	return nil
}

func check(t *testing.T, got []float32, want []float64) {
	t.Helper()
	if err := near(got, want); err != nil {
		t.Error(err)
	}
}

func tokenInputs(typ tensor.Type, names ...string) (inputs []tensor.Spec) {
	for _, name := range names {
		inputs = append(inputs, testmodel.Spec(name, typ, "batch", "length"))
	}
	return inputs
}

// toyEncoder looks up each token's vector. Like BERT, it has a second output that is no embedding.
func toyEncoder() testmodel.Model {
	var table []float32
	for i := range vocabulary * width {
		table = append(table, float32(element(int64(i/width), i%width)))
	}
	return testmodel.Model{Graph: testmodel.Graph{
		Inputs:       tokenInputs(tensor.Int64, "input_ids", "attention_mask"),
		Outputs:      []tensor.Spec{testmodel.Spec("pooler_output", tensor.Float32, "batch", width), testmodel.Spec("last_hidden_state", tensor.Float32, "batch", "length", width)},
		Initializers: []tensor.Tensor{tensor.New("table", table, vocabulary, width), tensor.New("one", []int64{1})},
		Nodes:        []testmodel.Node{testmodel.Op("Gather", "table input_ids", "last_hidden_state"), testmodel.Op("Gather", "last_hidden_state one", "pooler_output", testmodel.Int("axis", 1))},
	}}
}

// toyCrossEncoder adds up the ids, and takes those of the second text as negative.
func toyCrossEncoder() testmodel.Model {
	return testmodel.Model{Graph: testmodel.Graph{
		Inputs:       tokenInputs(tensor.Int32, "token_type_ids", "input_ids", "attention_mask"),
		Outputs:      []tensor.Spec{testmodel.Spec("logits", tensor.Float32, "batch", 1)},
		Initializers: []tensor.Tensor{tensor.New("signs", []int32{1, -1}, 2), tensor.New("axes", []int64{1}, 1)},
		Nodes: []testmodel.Node{
			testmodel.Op("Gather", "signs token_type_ids", "sign"), testmodel.Op("Mul", "sign input_ids", "signed"), testmodel.Op("Mul", "signed attention_mask", "masked"),
			testmodel.Op("Cast", "masked", "terms", testmodel.Int("to", int(tensor.Float32))), testmodel.Op("ReduceSum", "terms axes", "logits"),
		},
	}}
}

type contents = map[string]string

// folder writes a model with the toy tokenizer and other files.
func folder(t *testing.T, m testmodel.Model, files ...contents) string {
	all := contents{"tokenizer.json": toyTokenizer}
	for _, more := range files {
		maps.Copy(all, more)
	}
	m.Files = map[string][]byte{}
	for name, content := range all {
		m.Files[name] = []byte(content)
	}
	return filepath.Dir(m.Write(t))
}

// sentenceFiles are those of a sentence-transformers model of 8 tokens, with further modules after its pooling.
func sentenceFiles(pooling string, more ...string) contents {
	var modules []string
	for i, kind := range append([]string{"Transformer", "Pooling"}, more...) {
		modules = append(modules, fmt.Sprintf(`{"path": "%d_%s", "type": "sentence_transformers.models.%[2]s"}`, i, kind))
	}
	return contents{
		"modules.json": "[" + strings.Join(modules, ",") + "]", "1_Pooling/config.json": pooling,
		"sentence_bert_config.json": `{"max_seq_length": 8}`,
	}
}

const meanPooling = `{"pooling_mode": "mean"}`

func toyEmbedder(t *testing.T, cfg text.Config, files ...contents) *text.Embedder {
	t.Helper()
	rt, _ := open(t)
	return must(text.NewEmbedder(t.Context(), rt, folder(t, toyEncoder(), files...), cfg))(t)
}

func embed(t *testing.T, e *text.Embedder, opts text.EmbedOptions, words string) text.Embedding {
	t.Helper()
	return must(e.EmbedWith(t.Context(), opts, text.Input{Text: words}))(t)[0]
}
