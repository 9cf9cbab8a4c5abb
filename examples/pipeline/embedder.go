package main

import (
	"context"
	"fmt"
	"math"
	"slices"

	"github.com/ortlane/ortlane/examples/pipeline/hub"
	"github.com/ortlane/ortlane/examples/pipeline/wordpiece"
	"github.com/ortlane/ortlane/runtime"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// maxTokens is where sentence-transformers cuts a text for all-MiniLM-L6-v2.
const maxTokens = 256

// embedder knows what goes into a BERT-like model and what comes out.
type embedder struct {
	tokenizer    *wordpiece.Tokenizer
	model        *runtime.Model
	inputs       []tensor.Spec
	tokenVectors string // the output with a vector for each token
}

func loadEmbedder(ctx context.Context, rt *runtime.Runtime, name string, status *status) (*embedder, error) {
	files := hub.FromEnv()
	files.Progress = status.download
	modelPath, err := files.File(ctx, name, "onnx/model.onnx")
	if err != nil {
		var otherErr error
		modelPath, otherErr = files.File(ctx, name, "model.onnx")
		if otherErr != nil {
			return nil, fmt.Errorf("%w\n-model needs tokenizer.json, and onnx/model.onnx or model.onnx", err)
		}
	}
	tokenizerPath, err := files.File(ctx, name, "tokenizer.json")
	if err != nil {
		return nil, err
	}
	tokenizer, err := wordpiece.Load(tokenizerPath)
	if err != nil {
		return nil, err
	}

	// The attention mask makes trailing zeros harmless, so texts of different lengths may share a run.
	model, err := rt.Load(ctx, modelPath, runtime.ModelConfig{PadAxis: "sequence_length"})
	if padErr := err; padErr != nil {
		// Some exports name that axis otherwise. They still batch texts of equal length.
		if model, err = rt.Load(ctx, modelPath, runtime.ModelConfig{}); err != nil {
			return nil, err
		}
		status.Printf("Running without padding: %v", padErr)
	}
	outputs := model.Outputs()
	i := slices.IndexFunc(outputs, func(s tensor.Spec) bool { return s.Type == tensor.Float32 && len(s.Shape) == 3 })
	if i < 0 {
		return nil, fmt.Errorf("%s is not a text encoder: it has no float32 output [batch tokens width], only %v", name, outputs)
	}
	return &embedder{tokenizer, model, model.Inputs(), outputs[i].Name}, nil
}

// tokenize makes a request of one row, as long as its text and no longer.
func (e *embedder) tokenize(text string) tensor.List {
	ids := e.tokenizer.Encode(text, maxTokens)
	var request tensor.List
	for _, input := range e.inputs {
		switch input.Name {
		case "input_ids":
			request = append(request, tensor.New(input.Name, ids, 1, len(ids)))
		case "attention_mask":
			request = append(request, tensor.New(input.Name, slices.Repeat([]int64{1}, len(ids)), 1, len(ids)))
		case "token_type_ids":
			request = append(request, tensor.Zeros(input.Name, tensor.Int64, 1, len(ids)))
		}
	}
	return request
}

// pool returns the mean of the tokens' vectors, scaled to length 1. It needs no mask, because
// the runtime cuts each result back to the length of its request.
func (e *embedder) pool(outputs tensor.List) ([]float32, error) {
	tokens := outputs.Get(e.tokenVectors)
	values, err := tensor.Data[float32](tokens)
	if err != nil {
		return nil, err
	}
	sum := make([]float32, tokens.Dim(2))
	for token := range tokens.Dim(1) {
		for i, v := range values[token*len(sum):][:len(sum)] {
			sum[i] += v
		}
	}
	length := max(float32(math.Sqrt(float64(dot(sum, sum)))), 1e-12)
	for i := range sum {
		sum[i] /= length
	}
	return sum, nil
}

// embed handles one text, without a pipeline.
func (e *embedder) embed(ctx context.Context, text string) ([]float32, error) {
	outputs, err := e.model.Infer(ctx, e.tokenize(text)...)
	if err != nil {
		return nil, err
	}
	return e.pool(outputs)
}
