package text_test

import (
	"encoding/binary"
	"fmt"
	"math"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/ortlane/ortlane/internal/testkit/testmodel"
	"github.com/ortlane/ortlane/runtime"
	"github.com/ortlane/ortlane/runtime/tensor"
	"github.com/ortlane/ortlane/text"
	"github.com/ortlane/ortlane/text/hub"
)

// denseFiles are a Dense module with the weights {{1, 2, 3}, {0, -1, 0}} and the bias {0.5, 0}.
func denseFiles(config string) contents {
	const header = `{"__metadata__": {"format": "pt"}, "linear.weight": {"dtype": "F32", "shape": [2, 3], "data_offsets": [4, 28]},
		"linear.bias": {"dtype": "F16", "shape": [2], "data_offsets": [0, 4]}}`
	file := slices.Concat(binary.LittleEndian.AppendUint64(nil, uint64(len(header))), []byte(header),
		[]byte{0, 0x38, 0, 0}, tensor.New("", []float32{1, 2, 3, 0, -1, 0}, 6).Bytes())
	return contents{"2_Dense/config.json": `{"in_features": 3, "out_features": 2` + config + "}", "2_Dense/model.safetensors": string(file)}
}

func TestDense(t *testing.T) {
	m := mean(idsOf("a b"))
	linear := []float64{m[0] + 2*m[1] + 3*m[2], -m[1]}
	e := toyEmbedder(t, text.Config{}, sentenceFiles(meanPooling, "Dense", "Normalize"), denseFiles(""))
	check(t, embed(t, e, text.EmbedOptions{}, "a b").Vector, unit([]float64{math.Tanh(linear[0] + 0.5), math.Tanh(linear[1])}))
	e = toyEmbedder(t, text.Config{}, sentenceFiles(meanPooling, "Dense"), denseFiles(`, "bias": false, "activation_function": "torch.nn.modules.linear.Identity"`))
	check(t, embed(t, e, text.EmbedOptions{}, "a b").Vector, linear)
}

func TestSavedDimensionsApplyLast(t *testing.T) {
	e := toyEmbedder(t, text.Config{}, sentenceFiles(meanPooling, "Normalize"), contents{"config_sentence_transformers.json": `{"truncate_dim": 2}`})
	check(t, embed(t, e, text.EmbedOptions{}, "a b").Vector, unit(mean(idsOf("a b")))[:2])
}

func TestAMirrorsOwnSettingsWinAndItsNameIsItsOwn(t *testing.T) {
	t.Chdir(folder(t, toyEncoder(), contents{"config.json": `{"_name_or_path": "maker/original"}`, "sentence_bert_config.json": `{"max_seq_length": 6}`}))
	if err := os.CopyFS("maker/original", os.DirFS(folder(t, toyEncoder(), sentenceFiles(meanPooling, "Normalize")))); err != nil {
		t.Fatal(err)
	}
	rt, _ := open(t)
	for _, suffix := range []string{"", "-2"} {
		e := must(text.NewEmbedder(t.Context(), rt, ".", text.Config{}))(t)
		if info := e.Info(); info.MaxTokens != 6 || !info.Normalized || e.Model().Name() != filepath.Base(must(os.Getwd())(t))+suffix {
			t.Errorf("%s has %+v", e.Model().Name(), info)
		}
	}
}

func TestAnOriginThatIsOutOfReachChangesNoVector(t *testing.T) {
	t.Setenv("HF_HUB_OFFLINE", "1")
	t.Setenv("HF_HUB_CACHE", t.TempDir())
	rt, _ := open(t)
	_, err := text.NewEmbedder(t.Context(), rt, folder(t, toyEncoder(), contents{"config.json": `{"_name_or_path": "maker/original"}`}), text.Config{})
	if err == nil || !strings.Contains(err.Error(), "copy modules.json") || !strings.Contains(err.Error(), "remove _name_or_path") {
		t.Errorf("got %v", err)
	}
}

func TestLengthLimit(t *testing.T) {
	for _, c := range []struct {
		model, tokenizer, transformer string
		want                          int
	}{
		{`"max_position_embeddings": 40`, `"model_max_length": 30`, `"max_seq_length": 20`, 20},
		{`"max_position_embeddings": 40`, `"model_max_length": 30`, `"max_seq_length": null`, 30},
		{`"max_position_embeddings": 40`, `"model_max_length": 1000000000000000019884624838656`, ``, 40},
		{`"max_position_embeddings": 42, "model_type": "roberta"`, ``, ``, 40},
		{``, ``, ``, 512},
	} {
		e := toyEmbedder(t, text.Config{}, sentenceFiles(meanPooling), contents{
			"config.json": "{" + c.model + "}", "tokenizer_config.json": "{" + c.tokenizer + "}", "sentence_bert_config.json": "{" + c.transformer + "}",
		})
		if got := embed(t, e, text.EmbedOptions{}, strings.Repeat("a ", 600)).Tokens; got != c.want || (len(e.Info().Assumptions) == 1) != (c.want == 512) {
			t.Errorf("%+v: %d tokens, %+v", c, got, e.Info())
		}
	}
	e := toyEmbedder(t, text.Config{MaxTokens: 4}, sentenceFiles(meanPooling), contents{"tokenizer_config.json": `{"truncation_side": "left"}`})
	check(t, embed(t, e, text.EmbedOptions{}, "a b c").Vector, mean(idsOf("b c")))
}

func TestWhatIsAssumedIsSaid(t *testing.T) {
	t.Chdir(t.TempDir())
	if err := os.CopyFS("maker/original", os.DirFS(folder(t, toyEncoder(), sentenceFiles(`{"pooling_mode": "cls"}`, "Normalize")))); err != nil {
		t.Fatal(err)
	}
	ids := idsOf("a b")
	whole, onlyPooled := toyEncoder(), toyEncoder()
	whole.Outputs[0].Name, whole.Nodes[1].Outputs[0] = "sentence_embedding", "sentence_embedding"
	onlyPooled.Outputs = onlyPooled.Outputs[:1]
	emptyHub := httptest.NewServer(http.NotFoundHandler())
	defer emptyHub.Close()
	for _, c := range []struct {
		model        testmodel.Model
		config, says string
		pooling      text.Pooling
		want         []float64
	}{
		{toyEncoder(), `"_name_or_path": "maker/original"`, "taken from maker/original", "", unit(tokenVector(cls))},
		{toyEncoder(), `"_name_or_path": "maker/deleted"`, `"mean" is assumed`, "", mean(ids)},
		{toyEncoder(), `"_name_or_path": "/home/maker"`, `"mean" is assumed`, "", mean(ids)},
		{toyEncoder(), `"architectures": ["Qwen3ForCausalLM"]`, `"lasttoken" is assumed`, "", tokenVector(sep)},
		{toyEncoder(), `"model_type": "bert"`, "", text.PoolCLS, tokenVector(cls)},
		{whole, `"model_type": "bert"`, "", "", tokenVector(ids[1])},
		{whole, `"model_type": "bert"`, "", text.PoolMean, mean(ids)},
		{onlyPooled, `"model_type": "bert"`, "pooler_output is taken", "", tokenVector(ids[1])},
	} {
		rt, log := open(t)
		dir := folder(t, c.model, contents{"config.json": `{"max_position_embeddings": 9, ` + c.config + "}"})
		e := must(text.NewEmbedder(t.Context(), rt, dir, text.Config{Pooling: c.pooling, Hub: hub.Options{Endpoint: emptyHub.URL, Cache: t.TempDir()}}))(t)
		said := e.Info().Assumptions
		if !strings.Contains(strings.Join(said, "\n"), c.says) || (c.says == "") != (said == nil) || strings.Count(log.String(), "is assumed\" ") != len(said) {
			t.Errorf("%s: assumed %q, and logged %s", c.config, said, log)
		}
		if err := near(embed(t, e, text.EmbedOptions{}, "a b").Vector, c.want); err != nil {
			t.Errorf("%s: %v", c.config, err)
		}
	}
}

func TestEmbedderRefusals(t *testing.T) {
	rt, _ := open(t)
	refuses := func(says string, m testmodel.Model, cfg text.Config, files ...contents) {
		t.Helper()
		if _, err := text.NewEmbedder(t.Context(), rt, folder(t, m, files...), cfg); !strings.Contains(fmt.Sprint(err), says) {
			t.Errorf("got %v, want an error with %q", err, says)
		}
	}
	dense, weights := sentenceFiles(meanPooling, "Dense"), denseFiles("")["2_Dense/model.safetensors"]
	for says, files := range map[string][]contents{
		"models.LSTM":                   {sentenceFiles(meanPooling, "LSTM")},
		`pooling "median"`:              {sentenceFiles(`{"pooling_mode": "median"}`)},
		"1_Pooling/config.json of":      {sentenceFiles(`{"pooling_mode": `)},
		"has no 2_Dense/config.json":    {dense},
		"has no Pooling":                {{"modules.json": `[{"type": "sentence_transformers.models.Transformer"}]`}},
		"does not begin with a Transfo": {{"modules.json": `[{"type": "sentence_transformers.models.StaticEmbedding"}]`}},
		"a chat template":               {{"sentence_bert_config.json": `{"modality_config": {"text": {}, "message": {"format": "flat"}}}`}},
		"query_length":                  {{"sentence_bert_config.json": `{"query_length": 32}`}},
		"processing_kwargs":             {{"sentence_bert_config.json": `{"processing_kwargs": {"text": {"max_length": 9}}}`}},
		"pytorch_model.bin":             {dense, {"2_Dense/config.json": "{}"}},
		`"Mish"`:                        {dense, denseFiles(`, "activation_function": "torch.nn.modules.activation.Mish"`)},
		"use_residual":                  {dense, denseFiles(`, "use_residual": true`)},
		"shape [5 3]":                   {dense, denseFiles(`, "out_features": 5`)},
		"cut short":                     {dense, denseFiles(""), {"2_Dense/model.safetensors": weights[:len(weights)-1]}},
		"Git LFS":                       {dense, denseFiles(""), {"2_Dense/model.safetensors": "version https://git-lfs.github.com/spec/v1"}},
		"the pooling gives 6":           {sentenceFiles(`{"pooling_mode": ["cls", "max"]}`, "Dense"), denseFiles("")},
		`default prompt "absent"`:       {{"config_sentence_transformers.json": `{"default_prompt_name": "absent"}`}},
	} {
		refuses(says, toyEncoder(), text.Config{}, files...)
	}
	refuses("use at most 9", toyEncoder(), text.Config{MaxTokens: 10}, contents{"config.json": `{"max_position_embeddings": 9}`})
	refuses("leaves no room", toyEncoder(), text.Config{MaxTokens: 2})
	refuses("other.onnx", toyEncoder(), text.Config{File: "other.onnx"})
	refuses("not a text encoder", toyEncoder(), text.Config{Model: runtime.ModelConfig{Outputs: []string{"absent"}}})
	refuses("not a text encoder", toyCrossEncoder(), text.Config{})
	refuses("not a text encoder", testmodel.Tiny(), text.Config{})
	fixed := toyEncoder()
	fixed.Inputs[0].Shape[1] = 128
	refuses("dynamic axes", fixed, text.Config{})
	if models := rt.Models(); len(models) > 0 {
		t.Errorf("%d models stay loaded", len(models))
	}
}

func TestPositionsStartWhereTheModelsOwnDo(t *testing.T) {
	model := toyEncoder()
	model.Inputs = tokenInputs(tensor.Int64, "input_ids", "position_ids")
	model.Nodes[0].Inputs[1] = "position_ids"
	rt, _ := open(t)
	for kind, positions := range map[string][]int64{"bert": {0, 1, 2}, "xlm-roberta": {2, 3, 4}} {
		dir := folder(t, model, sentenceFiles(meanPooling), contents{"config.json": `{"model_type": "` + kind + `"}`})
		e := must(text.NewEmbedder(t.Context(), rt, dir, text.Config{}))(t)
		check(t, embed(t, e, text.EmbedOptions{}, "a").Vector, mean(positions))
	}
}
