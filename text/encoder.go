package text

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"

	"github.com/ortlane/ortlane/runtime"
	"github.com/ortlane/ortlane/runtime/tensor"
	"github.com/ortlane/ortlane/text/tokenizer"
)

// encoder is what an Embedder and a Reranker share: a model that reads a whole text in one run.
type encoder struct {
	model  *runtime.Model
	inputs []tensor.Spec
	info   Info

	firstPosition int

	tokenizer  *tokenizer.Tokenizer
	side       Truncation // TruncateEnd or TruncateStart
	lowerCase  bool
	vocabulary int64
	sample     []int64 // the ids of a short text

	logger        *slog.Logger
	logTruncation sync.Once
}

// loadEncoder loads the model of s, which has the given inputs, for one output.
func loadEncoder(ctx context.Context, rt *runtime.Runtime, s *source, set *settings, inputs []tensor.Spec, output string, cfg Config) (_ *encoder, err error) {
	e := &encoder{
		inputs: inputs, info: Info{Source: s.String()}, tokenizer: s.tokenizer, side: TruncateEnd, lowerCase: set.transformer.LowerCase,
		vocabulary: cmp.Or(set.model.Vocabulary, int64(s.tokenizer.VocabularySize())), firstPosition: set.model.firstPosition(),
	}
	if set.tokenizer.TruncationSide == "left" {
		e.side = TruncateStart
	}
	if e.info.MaxTokens, err = set.maxTokens(cfg.MaxTokens); err != nil {
		return nil, err
	}
	if special := len(s.tokenizer.EncodePair("", "").IDs); e.info.MaxTokens <= special {
		return nil, fmt.Errorf("a limit of %d tokens leaves no room beside the %d special ones: raise Config.MaxTokens", e.info.MaxTokens, special)
	}
	if e.info.Prompt, e.info.Prompts, err = set.prompts(cfg); err != nil {
		return nil, err
	}
	if err := checkInputs(inputs); err != nil {
		return nil, fmt.Errorf("%s is not a text encoder: %w", s, err)
	}
	sample, err := e.tokenize(reading{truncation: TruncateEnd}, "A short text shows the runtime what a request looks like.")
	if err != nil {
		return nil, err
	}
	config := s.model
	e.sample, config.Outputs = sample.ids, []string{output}
	if config.Example == nil {
		config.Example = e.request(sample)
	}
	if e.model, err = rt.Load(ctx, s.onnx, config); err != nil {
		return nil, err
	}
	e.logger, e.info.Assumptions = rt.Logger().With("model", e.model.Name()), set.assumptions
	for _, assumption := range set.assumptions {
		level := slog.LevelWarn
		if assumption == set.fromOrigin {
			level = slog.LevelInfo
		}
		e.logger.Log(ctx, level, "a setting of the model is assumed", "reason", assumption)
	}
	return e, nil
}

// Model returns the runtime's model, for its name and statistics.
func (e *encoder) Model() *runtime.Model { return e.model }

// Tokenizer returns the model's tokenizer, which does not truncate.
func (e *encoder) Tokenizer() *tokenizer.Tokenizer { return e.tokenizer }

// Info says how the model is used, and what was assumed about it.
func (e *encoder) Info() Info {
	info := e.info
	info.Prompts, info.Pooling, info.Assumptions = maps.Clone(info.Prompts), slices.Clone(info.Pooling), slices.Clone(info.Assumptions)
	return info
}

// Close closes the model, as closing the runtime also does.
func (e *encoder) Close() error { return e.model.Close() }

// noteTruncation is for the calls whose results cannot report it.
func (e *encoder) noteTruncation(truncated bool) {
	if truncated {
		e.logTruncation.Do(func() {
			e.logger.Warn("a text was cut to the model's length limit; further ones are not logged", "max_tokens", e.info.MaxTokens)
		})
	}
}

// inputValues gives each input that a text model may have its value for the i-th token.
var inputValues = map[string]func(e *encoder, t tokens, i int) int64{
	"input_ids":      func(_ *encoder, t tokens, i int) int64 { return t.ids[i] },
	"token_type_ids": func(_ *encoder, t tokens, i int) int64 { return t.types[i] },
	"attention_mask": func(*encoder, tokens, int) int64 { return 1 },
	"position_ids":   func(e *encoder, _ tokens, i int) int64 { return int64(e.firstPosition + i) },
}

func checkInputs(inputs []tensor.Spec) error {
	for _, input := range inputs {
		if inputValues[input.Name] == nil || input.Type != tensor.Int64 && input.Type != tensor.Int32 {
			return fmt.Errorf("it needs %v, and only integers named %v can be supplied", input, slices.Sorted(maps.Keys(inputValues)))
		}
		if !input.AnyRank && (len(input.Shape) != 2 || input.Shape[1] >= 0) {
			return fmt.Errorf("it needs %v: export it with dynamic axes for the batch and the length", input)
		}
	}
	return nil
}

// request makes one row, as long as its text and no longer.
func (e *encoder) request(t tokens) tensor.List {
	request := make(tensor.List, len(e.inputs))
	for i, input := range e.inputs {
		if input.Type == tensor.Int32 {
			request[i] = row[int32](e, input.Name, t)
		} else {
			request[i] = row[int64](e, input.Name, t)
		}
	}
	return request
}

func row[T int32 | int64](e *encoder, name string, t tokens) tensor.Tensor {
	values, value := make([]T, len(t.ids)), inputValues[name]
	for i := range values {
		values[i] = T(value(e, t, i))
	}
	return tensor.New(name, values, 1, len(values))
}

// run returns the model's output for one text. The runtime has cut off any padding.
func (e *encoder) run(ctx context.Context, t tokens) ([]float32, error) {
	if len(t.ids) == 0 {
		return nil, fmt.Errorf("%w: the text has no tokens", runtime.ErrInvalidInput)
	}
	outputs, err := e.model.Infer(ctx, e.request(t)...)
	if err != nil {
		return nil, err
	}
	return floats(outputs[0])
}
