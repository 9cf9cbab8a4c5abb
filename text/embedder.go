package text

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"slices"

	"github.com/ortlane/ortlane/runtime"
)

// Embedder turns texts into vectors. It is safe for concurrent use, and its callers share runs.
type Embedder struct {
	*encoder
	head       head
	dimensions int
}

// Input is a text to embed.
type Input struct {
	Text string
	// IDs, if not nil, are used in place of Text. They are all that the model sees: no prompt or
	// special token is added.
	IDs []int64
	// Key is the caller's own name for the text, and comes back with its embedding.
	Key string
}

// Embedding is the result for one [Input].
type Embedding struct {
	Input  Input
	Vector []float32
	// Tokens counts what the model saw, with the prompt and the special tokens.
	Tokens int
	// Truncated says that this was not the whole text.
	Truncated bool
}

// Normalization says whether vectors are scaled to length 1.
type Normalization int

const (
	// NormalizeDefault follows the model's files.
	NormalizeDefault Normalization = iota
	// NormalizeOn scales every vector.
	NormalizeOn
	// NormalizeOff leaves that step out, unless it is inside the ONNX model.
	NormalizeOff
)

// EmbedOptions are the choices of one call. The zero value follows the model's files.
type EmbedOptions struct {
	// PromptName chooses among the model's prompts, such as [Query] or [Document]. "" means its default.
	PromptName    string
	Truncation    Truncation
	Normalization Normalization
	// Dimensions keeps only so many of a vector's first values, before it is normalized. This suits
	// models that were trained for it, called Matryoshka models. 0 keeps all.
	Dimensions int
}

// NewEmbedder loads an embedding model from source, which is a folder, or a Hub repository with an
// optional "@revision". ctx governs only the loading.
//
// If the source lacks the files of sentence-transformers, as mirrors do, they are read from the
// repository that its config.json names as its origin. If there is none, or it is private or lacks them
// too, the vector is the mean of the tokens' vectors, not normalized. Either is logged, and listed in
// [Info]. An origin that is neither cached nor in reach is an error.
func NewEmbedder(ctx context.Context, rt *runtime.Runtime, source string, cfg Config) (*Embedder, error) {
	s, err := openSource(ctx, rt, source, cfg)
	if err != nil {
		return nil, err
	}
	var set settings
	if err := set.read(ctx, s.files); err != nil {
		return nil, err
	}
	inputs, outputs, err := s.signature(ctx)
	if err != nil {
		return nil, err
	}
	h, output, err := chooseHead(ctx, s, &set, outputs, cfg.Pooling)
	if err != nil {
		return nil, err
	}
	if kept := set.library.Dimensions; kept > 0 {
		h.add(func(v []float32) ([]float32, error) { return v[:min(kept, len(v))], nil })
	}
	e := &Embedder{head: h}
	if e.encoder, err = loadEncoder(ctx, rt, s, &set, inputs, output, cfg); err != nil {
		return nil, err
	}
	e.info.Pooling, e.info.Normalized = e.head.pooling, e.head.normalize
	// A trial finds the width, which a model need not declare, and any step that does not fit.
	trial, err := e.embed(ctx, Input{IDs: e.sample}, embedCall{reading: reading{truncation: TruncateEnd}})
	if err != nil {
		_ = e.Close() // It cannot fail.
		return nil, fmt.Errorf("%s does not work as an embedding model: %w", s, err)
	}
	e.dimensions = len(trial.Vector)
	return e, nil
}

// Dimensions returns the length of a vector.
func (e *Embedder) Dimensions() int { return e.dimensions }

// Embed returns a vector for each text, in their order. A text over the length limit is cut, and
// the first time that happens it is logged. [Embedder.EmbedWith] reports it for each text.
func (e *Embedder) Embed(ctx context.Context, texts ...string) ([][]float32, error) {
	call, err := e.newCall(EmbedOptions{})
	if err != nil {
		return nil, err
	}
	return collect(ctx, len(texts), func(i int) job[[]float32] {
		return job[[]float32]{len(texts[i]), func(ctx context.Context) ([]float32, error) {
			embedding, err := e.embed(ctx, Input{Text: texts[i]}, call)
			e.noteTruncation(embedding.Truncated)
			return embedding.Vector, err
		}}
	})
}

// EmbedWith is [Embedder.Embed] with choices and details. An error names the index of the first
// input that failed. A fault of the inputs or options is a [runtime.ErrInvalidInput].
func (e *Embedder) EmbedWith(ctx context.Context, opts EmbedOptions, inputs ...Input) ([]Embedding, error) {
	call, err := e.newCall(opts)
	if err != nil {
		return nil, err
	}
	return collect(ctx, len(inputs), func(i int) job[Embedding] { return e.job(inputs[i], call) })
}

// Stream embeds any number of inputs in bounded memory: it reads at most 512 texts, or 16 MiB,
// ahead. It yields one result for each input, in their order. An error, also one that inputs
// yields, takes the place of that result and does not end the stream. The end of ctx does, with
// its error.
//
// inputs runs on another goroutine, and has returned when the loop over the stream ends. So if it
// can wait for long, it should watch ctx, and a loop that leaves early should first end ctx.
func (e *Embedder) Stream(ctx context.Context, opts EmbedOptions, inputs iter.Seq2[Input, error]) iter.Seq2[Embedding, error] {
	call, err := e.newCall(opts)
	if err != nil {
		return func(yield func(Embedding, error) bool) { yield(Embedding{}, err) }
	}
	return inOrder(ctx, func(yield func(job[Embedding]) bool) {
		for input, err := range inputs {
			j := e.job(input, call)
			if err != nil {
				j.do = func(context.Context) (Embedding, error) { return Embedding{Input: input}, err }
			}
			if !yield(j) {
				return
			}
		}
	})
}

// embedCall is EmbedOptions, checked and with the defaults filled in.
type embedCall struct {
	reading
	excluded   int // tokens at the start of a text, which are not pooled
	normalize  bool
	dimensions int
}

func (e *Embedder) newCall(opts EmbedOptions) (c embedCall, err error) {
	if c.reading, err = e.newReading(opts.PromptName, opts.Truncation); err != nil {
		return c, err
	}
	if opts.Dimensions < 0 || opts.Dimensions > e.dimensions {
		return c, fmt.Errorf("%w: %d dimensions are wanted, and the model has %d", runtime.ErrInvalidInput, opts.Dimensions, e.dimensions)
	}
	if opts.Normalization < NormalizeDefault || opts.Normalization > NormalizeOff {
		return c, fmt.Errorf("%w: Normalization is %d; use NormalizeDefault, NormalizeOn or NormalizeOff", runtime.ErrInvalidInput, opts.Normalization)
	}
	c.dimensions = opts.Dimensions
	c.normalize = opts.Normalization == NormalizeOn || opts.Normalization == NormalizeDefault && e.head.normalize
	if e.head.excludePrompt && c.prompt != "" {
		c.excluded = e.promptLength(c.prompt)
	}
	return c, nil
}

func (e *Embedder) job(input Input, call embedCall) job[Embedding] {
	return job[Embedding]{len(input.Text) + len(input.Key) + 8*len(input.IDs), func(ctx context.Context) (Embedding, error) {
		return e.embed(ctx, input, call)
	}}
}

func (e *Embedder) embed(ctx context.Context, input Input, call embedCall) (Embedding, error) {
	failed := Embedding{Input: input}
	var t tokens
	var err error
	if input.IDs != nil {
		t, err = e.fitIDs(input.IDs, call.reading)
		call.excluded = 0
	} else {
		t, err = e.tokenize(call.reading, input.Text)
	}
	if err != nil {
		return failed, err
	}
	values, err := e.run(ctx, t)
	if err != nil {
		return failed, err
	}
	vector, err := e.head.apply(values, len(t.ids), call.excluded)
	if err != nil {
		return failed, err
	}
	vector = slices.Clip(vector[:cmp.Or(call.dimensions, len(vector))])
	if call.normalize {
		normalize(vector)
	}
	return Embedding{input, vector, len(t.ids), t.truncated}, nil
}
