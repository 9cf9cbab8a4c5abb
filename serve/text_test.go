package serve_test

import (
	"encoding/json"
	"math"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/ortlane/ortlane/internal/testkit/testmodel"
	"github.com/ortlane/ortlane/runtime"
	"github.com/ortlane/ortlane/runtime/tensor"
	"github.com/ortlane/ortlane/serve"
	"github.com/ortlane/ortlane/text"
)

// toyFolder has a model that looks up the words a, b and c, whose ids are 1 to 3, as (3 4), (0 2) and (-1 0).
func toyFolder(t *testing.T, output tensor.Spec, nodes ...testmodel.Node) string {
	return filepath.Dir(testmodel.Model{
		Graph: testmodel.Graph{
			Inputs: []tensor.Spec{testmodel.Spec("input_ids", tensor.Int64, "batch", "length")}, Outputs: []tensor.Spec{output},
			Initializers: []tensor.Tensor{tensor.New("table", []float32{1, 1, 3, 4, 0, 2, -1, 0}, 4, 2), tensor.New("one", []int64{1}, 1)},
			Nodes:        append([]testmodel.Node{testmodel.Op("Gather", "table input_ids", "last_hidden_state")}, nodes...),
		},
		Files: map[string][]byte{"tokenizer.json": []byte(`{"pre_tokenizer": {"type": "BertPreTokenizer"}, "model": {"type": "WordPiece", "unk_token": "?",
			"continuing_subword_prefix": "##", "max_input_chars_per_word": 9, "vocab": {"?": 0, "a": 1, "b": 2, "c": 3}}}`)},
	}.Write(t))
}

func TestEmbeddings(t *testing.T) {
	rt := open(t, nil)
	start(t, rt, serve.Config{}).expect(404, `"type":"invalid_request_error"`, "POST /v1/embeddings", `{"input": "a"}`)
	folder := toyFolder(t, testmodel.Spec("last_hidden_state", tensor.Float32, "batch", "length", 2))
	embedder := must(text.NewEmbedder(t.Context(), rt, folder, text.Config{MaxTokens: 2, Model: runtime.ModelConfig{Name: "toy"}}))(t)
	s := start(t, rt, serve.Config{Embedder: embedder})

	const openAI, tei = "POST /v1/embeddings", "POST /embed"
	s.expect(200, `{"object":"list","model":"toy","data":[{"object":"embedding","index":0,"embedding":[0.6,0.8]},{"object":"embedding","index":1,"embedding":[0,1]}],"usage":{"prompt_tokens":3,"total_tokens":3}}`,
		openAI, `{"model": "any", "input": ["a", "b b"]}`)
	s.expect(200, `"embedding":"AACAPw=="`, openAI, `{"input": "a", "dimensions": 1, "encoding_format": "base64"}`) // 1.0
	s.expect(200, `[0.6,0.8]`, openAI, `{"input": [1, 1]}`)
	s.expect(200, `"index":1,"embedding":[-1,0]`, openAI, `{"input": [[1], [3]]}`)
	s.expect(200, `"id":"toy"`, "GET /v1/models", "")
	for body, says := range map[string]string{
		`{}`: "no text", `{"input": []}`: "no text", `{"input": ["a", ""]}`: "no text", `{"input": 1}`: "string", `{"input": [9]}`: "vocabulary",
		`{"input": "a", "dimensions": 3}`: "dimensions", `{"input": "a", "encoding_format": "int8"}`: "base64",
		`{"input": [` + strings.Repeat(`"a",`, 2048) + `"a"]}`: "more than 2048",
	} {
		s.expect(400, says, openAI, body)
	}

	s.expect(200, `[[0.6,0.8]]`, tei, `{"inputs": "a"}`)
	s.expect(200, `[[1.5,3]]`, tei, `{"inputs": ["a b c"], "normalize": false}`)
	s.expect(200, `[[-0.5,1]]`, tei, `{"inputs": ["a b c"], "normalize": false, "truncation_direction": "Left"}`)
	s.expect(422, `"error_type":"Validation"`, tei, `{"inputs": "a b c", "truncate": false}`)
	s.expect(422, `no prompt named`, tei, `{"inputs": "a", "prompt_name": "other"}`)
	s.expect(400, `"error_type":"Empty"`, tei, `{"inputs": []}`)
}

func TestRerank(t *testing.T) {
	rt := open(t, nil)
	folder := toyFolder(t, testmodel.Spec("logits", tensor.Float32, "batch", 1), // the sum of all the words' values
		testmodel.Op("ReduceSum", "last_hidden_state one", "sums", testmodel.Int("keepdims", 0)), testmodel.Op("ReduceSum", "sums one", "logits"))
	s := start(t, rt, serve.Config{Reranker: must(text.NewReranker(t.Context(), rt, folder, text.Config{MaxTokens: 8}))(t)})
	s.expect(200, `[{"index":1,"text":"a","score":6},{"index":0,"text":"b","score":1}]`, "POST /rerank", `{"query": "c", "texts": ["b", "a"], "raw_scores": true, "return_text": true}`)
	s.expect(400, `Empty`, "POST /rerank", `{"query": "c", "texts": []}`)
	_, answer := s.call("POST /rerank", `{"query": "c", "texts": ["b"]}`)
	var ranks []map[string]float64
	if err := json.Unmarshal([]byte(answer), &ranks); err != nil || !slices.ContainsFunc(ranks, func(r map[string]float64) bool { return math.Abs(r["score"]-1/(1+math.Exp(-1))) < 1e-6 }) {
		t.Errorf("got %s, want the sigmoid of 1", answer)
	}
}

func TestTheMostTextsFitAnIdleServerThatRejectsWhenFull(t *testing.T) {
	rt, cfg := open(t, nil), text.Config{MaxTokens: 8, Model: runtime.ModelConfig{RejectWhenFull: true, MaxBatch: 2, Lanes: 1}}
	embedder := must(text.NewEmbedder(t.Context(), rt, toyFolder(t, testmodel.Spec("last_hidden_state", tensor.Float32, "batch", "length", 2)), cfg))(t)
	texts := "[" + strings.Repeat(`"a", "b b b",`, 1023) + `"a", "c"]`
	start(t, rt, serve.Config{Embedder: embedder}).expect(200, `[0.6,0.8],[-1,0]]`, "POST /embed", `{"inputs": `+texts+"}")
}
