package text_test

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/ortlane/ortlane/internal/testkit/testmodel"
	"github.com/ortlane/ortlane/runtime"
	"github.com/ortlane/ortlane/runtime/tensor"
	"github.com/ortlane/ortlane/text"
)

// logit is the toy cross-encoder's answer. The second text has no [CLS].
func logit(query, document string) (sum float64) {
	for _, id := range idsOf(query) {
		sum += float64(id)
	}
	for _, id := range idsOf(document)[1:] {
		sum -= float64(id)
	}
	return sum
}

func sigmoid(x float64) float64 { return 1 / (1 + math.Exp(-x)) }

func TestRerankFollowsTheModelsActivation(t *testing.T) {
	rt, _ := open(t)
	const identity, logistic = `"torch.nn.modules.linear.Identity"`, `"torch.nn.modules.activation.Sigmoid"`
	for _, c := range []struct {
		files contents
		raw   bool
	}{
		{nil, false},
		{contents{"config.json": `{"model_type": "bert"}`}, false},
		{contents{"config.json": `{"model_type": "bert", "sbert_ce_default_activation_function": ` + identity + `}`}, true},
		{contents{"config.json": `{"model_type": "bert", "sentence_transformers": {"activation_fn": ` + identity + `}}`}, true},
		{contents{"config.json": `{"sbert_ce_default_activation_function": ` + identity + `}`, "config_sentence_transformers.json": `{"activation_fn": ` + logistic + `}`}, false},
	} {
		r := must(text.NewReranker(t.Context(), rt, folder(t, toyCrossEncoder(), c.files), text.Config{MaxTokens: 20}))(t)
		documents := []string{"f", "", "a b", "c"}
		var want []float64
		for _, document := range documents {
			if c.raw {
				want = append(want, logit("d", document))
			} else {
				want = append(want, sigmoid(logit("d", document)))
			}
		}
		check(t, must(r.Rerank(t.Context(), "d", documents...))(t), want)
		if assumed := r.Info().Assumptions; (assumed != nil) != (c.files == nil) {
			t.Errorf("with %v it assumes %q", c.files, assumed)
		}
	}
}

func TestRerankOptions(t *testing.T) {
	rt, log := open(t)
	r := must(text.NewReranker(t.Context(), rt, folder(t, toyCrossEncoder()), text.Config{MaxTokens: 7, Prompt: "e "}))(t)
	for truncation, kept := range map[text.Truncation]string{text.TruncateDefault: "a b", text.TruncateStart: "c d"} {
		got := must(r.RerankWith(t.Context(), text.RerankOptions{Truncation: truncation, Activation: text.Identity}, "f", "a b c d", "b"))(t)
		want := []text.Score{{Value: float32(logit("e f", kept)), Tokens: 7, Truncated: true}, {Value: float32(logit("e f", "b")), Tokens: 6}}
		if !slices.Equal(got, want) {
			t.Errorf("got %v, want %v", got, want)
		}
	}
	for _, opts := range []text.RerankOptions{{Truncation: text.TruncateNever}, {Activation: "Softmax"}, {PromptName: "absent"}} {
		if _, err := r.RerankWith(t.Context(), opts, "f", "a b c"); !errors.Is(err, runtime.ErrInvalidInput) {
			t.Errorf("%+v: %v", opts, err)
		}
	}
	if got := must(r.Rerank(t.Context(), "f"))(t); len(got) != 0 {
		t.Errorf("no documents give %v", got)
	}
	must(r.Rerank(t.Context(), "f", "a b c"))(t)
	if !strings.Contains(log.String(), "was cut") {
		t.Errorf("logged %q", log)
	}
}

func TestRerankerRefusals(t *testing.T) {
	rt, _ := open(t)
	perToken := toyEncoder()
	perToken.Outputs = []tensor.Spec{testmodel.Spec("last_hidden_state", tensor.Float32, "batch", "length", width)}
	for says, dir := range map[string]string{
		"gives 3 values":      folder(t, toyEncoder()),
		"text-classification": folder(t, perToken),
		"models.Pooling":      folder(t, toyEncoder(), sentenceFiles(meanPooling)),
		`"mine.Sigmoid"`:      folder(t, toyCrossEncoder(), contents{"config_sentence_transformers.json": `{"activation_fn": "mine.Sigmoid"}`}),
	} {
		if _, err := text.NewReranker(t.Context(), rt, dir, text.Config{}); !strings.Contains(fmt.Sprint(err), says) || len(rt.Models()) > 0 {
			t.Errorf("got %v, want an error with %q", err, says)
		}
	}
}
