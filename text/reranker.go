package text

import (
	"cmp"
	"context"
	"fmt"

	"github.com/ortlane/ortlane/runtime"
)

// Reranker scores documents against a query with a cross-encoder, which reads both together. It is
// safe for concurrent use, and its callers share runs.
type Reranker struct{ *encoder }

// RerankOptions are the choices of one call. The zero value follows the model's files.
type RerankOptions struct {
	// PromptName chooses among the model's prompts, for the query. "" means its default.
	PromptName string
	// Truncation applies to a query and document together. The longer of the two is cut first.
	Truncation Truncation
	// Activation, such as [Identity] or [Sigmoid], replaces the model's own.
	Activation Activation
}

// Score is the result for one document.
type Score struct {
	// Value is higher for a more relevant document.
	Value float32
	// Tokens counts what the model saw: the query, the document and the special tokens.
	Tokens int
	// Truncated says that the query or the document was cut.
	Truncated bool
}

// NewReranker loads a cross-encoder with one label from source, which is a folder, or a Hub
// repository with an optional "@revision". ctx governs only the loading.
//
// Scores pass through the activation that the model's files name, or else [Sigmoid], as in
// sentence-transformers.
func NewReranker(ctx context.Context, rt *runtime.Runtime, source string, cfg Config) (*Reranker, error) {
	s, err := openSource(ctx, rt, source, cfg)
	if err != nil {
		return nil, err
	}
	var set settings
	if err := set.read(ctx, s.files); err != nil {
		return nil, err
	}
	modules, _, err := s.modules(ctx)
	if err != nil {
		return nil, err
	}
	if len(modules) > 0 {
		return nil, fmt.Errorf("%s is not a plain cross-encoder: it has the module %s", s, modules[0].Type)
	}
	activation := activationOf(cmp.Or(set.library.Activation, set.model.Library.Activation, set.model.OldActivation, string(Sigmoid)))
	if _, err := activation.function(); err != nil {
		return nil, fmt.Errorf("%s: %w", s, err)
	}
	if set.model.Type == "" && set.library.Activation == "" {
		set.assume("it has no config.json that could name an activation, so %s is assumed", activation)
	}
	inputs, outputs, err := s.signature(ctx)
	if err != nil {
		return nil, err
	}
	output := cmp.Or(s.findOutput(outputs, 2, "logits"), s.findOutput(outputs, 1))
	if output == "" {
		return nil, fmt.Errorf("%s is not a cross-encoder: it has no output of scores, only %v; export it for the task text-classification", s, outputs)
	}
	r := &Reranker{}
	if r.encoder, err = loadEncoder(ctx, rt, s, &set, inputs, output, cfg); err != nil {
		return nil, err
	}
	r.info.Activation = activation
	if _, err := r.RerankWith(ctx, RerankOptions{}, "a query", "a document"); err != nil {
		_ = r.Close() // It cannot fail.
		return nil, fmt.Errorf("%s does not work as a reranker: %w", s, err)
	}
	return r, nil
}

// Rerank returns a score for each document, in their order. A pair over the length limit is cut,
// and the first time that happens it is logged. [Reranker.RerankWith] reports it for each document.
func (r *Reranker) Rerank(ctx context.Context, query string, documents ...string) ([]float32, error) {
	scores, err := r.RerankWith(ctx, RerankOptions{}, query, documents...)
	if err != nil {
		return nil, err
	}
	values := make([]float32, len(scores))
	for i, score := range scores {
		values[i] = score.Value
		r.noteTruncation(score.Truncated)
	}
	return values, nil
}

// RerankWith is [Reranker.Rerank] with choices and details. An error names the index of the first
// document that failed. A fault of the texts or options is a [runtime.ErrInvalidInput].
func (r *Reranker) RerankWith(ctx context.Context, opts RerankOptions, query string, documents ...string) ([]Score, error) {
	reading, err := r.newReading(opts.PromptName, opts.Truncation)
	if err != nil {
		return nil, err
	}
	activate, err := cmp.Or(opts.Activation, r.info.Activation).function()
	if err != nil {
		return nil, fmt.Errorf("%w: %w", runtime.ErrInvalidInput, err)
	}
	return collect(ctx, len(documents), func(i int) job[Score] {
		return job[Score]{len(query) + len(documents[i]), func(ctx context.Context) (Score, error) {
			t, err := r.tokenize(reading, query, documents[i])
			if err != nil {
				return Score{}, err
			}
			logits, err := r.run(ctx, t)
			if err != nil {
				return Score{}, err
			}
			if len(logits) != 1 {
				return Score{}, fmt.Errorf("the model gives %d values for a pair, and a reranker gives one", len(logits))
			}
			return Score{float32(activate(float64(logits[0]))), len(t.ids), t.truncated}, nil
		}}
	})
}
