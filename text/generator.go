package text

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strings"

	"github.com/ortlane/ortlane/runtime"
	"github.com/ortlane/ortlane/runtime/tensor"
	"github.com/ortlane/ortlane/text/tokenizer"
)

// Generator continues texts with a language model. It is safe for concurrent use. Each generation
// is a [runtime.Sequence], and their steps share runs.
type Generator struct {
	model     *runtime.Model
	tokenizer *tokenizer.Tokenizer
	settings  generationSettings
	prefix    string
}

// Finish says why a generation ended.
type Finish string

// The reasons for which a generation ends.
const (
	FinishStopToken     Finish = "stop token"
	FinishStopString    Finish = "stop string"
	FinishMaxTokens     Finish = "token limit"
	FinishContextLength Finish = "context length"
)

// Token is one step of a generation.
type Token struct {
	ID int64
	// Text is what this token settles. It is empty for a special token, and while a
	// character, or what may become a stop string, is incomplete.
	Text string
	// Finish is set for the last token, and empty before it.
	Finish Finish
}

// Completion is a whole generation.
type Completion struct {
	Text string
	// IDs are the generated tokens, with those of a stop token or stop string.
	IDs          []int64
	PromptTokens int
	Finish       Finish
}

const howToExportDecoder = `Export it with its cache:
  pip install onnxruntime-genai onnx onnx-ir torch transformers
  python -m onnxruntime_genai.models.builder -m REPOSITORY -o FOLDER -p fp32 -e cpu
or, if that builder does not know the architecture:
  pip install "optimum-onnx[onnxruntime]"
  optimum-cli export onnx --task text-generation-with-past --model REPOSITORY FOLDER`

// NewGenerator loads a language model from source, which is a folder, or a Hub repository with an
// optional "@revision". ctx governs only the loading. The model must be a decoder: see [runtime.Model.Decoder].
//
// The stop tokens and the context length come from generation_config.json, genai_config.json or
// config.json. [Config.MaxTokens] replaces the context length, and [Config.Prompt] is put before each prompt.
func NewGenerator(ctx context.Context, rt *runtime.Runtime, source string, cfg Config) (*Generator, error) {
	if cfg.MaxTokens < 0 {
		return nil, fmt.Errorf("text.Config.MaxTokens is %d; use 0 for the model's own limit", cfg.MaxTokens)
	}
	s, err := openSource(ctx, rt, source, cfg)
	if err != nil {
		return nil, err
	}
	g := &Generator{tokenizer: s.tokenizer, prefix: cfg.Prompt}
	if g.settings, err = readGenerationSettings(ctx, s.files); err != nil {
		return nil, err
	}
	s.model.ContextLength = cmp.Or(cfg.MaxTokens, s.model.ContextLength, g.settings.contextLength)
	if g.model, err = rt.Load(ctx, s.onnx, s.model); err != nil {
		return nil, err
	}
	if _, ok := g.model.Decoder(); !ok {
		_, reason := g.model.OpenSequence(ctx)
		_ = g.Close() // It cannot fail.
		return nil, fmt.Errorf("%s is not a decoder (%w). %s", s, cmp.Or(reason, errors.New("ModelConfig.State is set")), howToExportDecoder)
	}
	if len(g.settings.stopTokens) == 0 {
		rt.Logger().Warn("the model's files name no eos_token_id, so only GenerateOptions end a generation", "model", g.model.Name())
	}
	return g, nil
}

// Model returns the runtime's model, for its name, statistics and context length.
func (g *Generator) Model() *runtime.Model { return g.model }

// Tokenizer returns the model's tokenizer, which does not truncate.
func (g *Generator) Tokenizer() *tokenizer.Tokenizer { return g.tokenizer }

// Close closes the model, as closing the runtime also does.
func (g *Generator) Close() error { return g.model.Close() }

// Generate yields the text that follows prompt, in pieces of whole characters. An error is the last
// thing yielded. Leaving the loop ends the generation and frees its cache.
//
// No chat template is applied, but special tokens that are written in the prompt are recognized. An empty
// prompt stands for the model's start token. One beyond the context length gets [runtime.ErrTooLarge].
func (g *Generator) Generate(ctx context.Context, prompt string, opts GenerateOptions) iter.Seq2[string, error] {
	return func(yield func(string, error) bool) {
		ids, err := g.Encode(prompt)
		if err != nil {
			yield("", err)
			return
		}
		for token, err := range g.Tokens(ctx, ids, opts) {
			if (token.Text != "" || err != nil) && !yield(token.Text, err) {
				return
			}
		}
	}
}

// Complete is [Generator.Generate] all at once. With an error, it returns what came before that.
func (g *Generator) Complete(ctx context.Context, prompt string, opts GenerateOptions) (Completion, error) {
	ids, err := g.Encode(prompt)
	if err != nil {
		return Completion{}, err
	}
	c := Completion{PromptTokens: len(ids)}
	var text strings.Builder
	err = g.generate(ctx, ids, opts, func(token Token) bool {
		text.WriteString(token.Text)
		c.IDs, c.Finish = append(c.IDs, token.ID), token.Finish
		return true
	})
	c.Text = text.String()
	return c, err
}

// Encode returns the ids that [Generator.Generate] gives the model for a prompt.
func (g *Generator) Encode(prompt string) ([]int64, error) {
	limit := g.contextLength()
	encoding := g.tokenizer.With(tokenizer.Options{MaxTokens: limit}).Encode(g.prefix + prompt)
	switch {
	case encoding.Truncated:
		return nil, fmt.Errorf("%w: the prompt exceeds the model's context length of %d tokens; shorten it", runtime.ErrTooLarge, limit)
	case len(encoding.IDs) > 0:
		return encoding.IDs, nil
	case len(g.settings.startTokens) > 0:
		return []int64{g.settings.startTokens[0]}, nil
	}
	return nil, fmt.Errorf("%w: the prompt is empty, and the model's files name no bos_token_id to start from; give it some text", runtime.ErrInvalidInput)
}

// Tokens is [Generator.Generate] by the token. The prompt's ids are all that the model sees.
func (g *Generator) Tokens(ctx context.Context, prompt []int64, opts GenerateOptions) iter.Seq2[Token, error] {
	return func(yield func(Token, error) bool) {
		if err := g.generate(ctx, prompt, opts, func(token Token) bool { return yield(token, nil) }); err != nil {
			yield(Token{}, err)
		}
	}
}

func (g *Generator) contextLength() int {
	info, _ := g.model.Decoder() // A closed model fails at the first step.
	return info.ContextLength
}

func (g *Generator) generate(ctx context.Context, prompt []int64, opts GenerateOptions, yield func(Token) bool) error {
	if err := opts.validate(); err != nil {
		return fmt.Errorf("%w: %w", runtime.ErrInvalidInput, err)
	}
	if i := slices.IndexFunc(prompt, func(id int64) bool { return id < 0 }); i >= 0 { // ONNX would count it from the end.
		return fmt.Errorf("%w: the id %d is not in the model's vocabulary: use the model's own tokenizer", runtime.ErrInvalidInput, prompt[i])
	}
	sequence, err := g.model.OpenSequence(ctx)
	if err != nil {
		return err
	}
	defer sequence.Close()
	sampler, ending := newSampler(opts), g.newEnding(prompt, opts)
	for ids := prompt; ; {
		outputs, err := sequence.Step(ctx, tensor.New("input_ids", ids, 1, len(ids)))
		if err != nil {
			return err
		}
		logits, err := floats(outputs.Get("logits"))
		if err != nil {
			return err
		}
		id, err := sampler.next(logits)
		if err != nil {
			return err
		}
		token := ending.next(id)
		if !yield(token) || token.Finish != "" {
			return nil
		}
		ids = []int64{id}
	}
}
