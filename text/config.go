package text

import (
	"fmt"

	"github.com/ortlane/ortlane/runtime"
	"github.com/ortlane/ortlane/text/hub"
)

// Config says how a text model is loaded. The zero value follows the model's own files.
type Config struct {
	// Model is passed to the runtime. Its Name defaults to the last part of the source, and its
	// Example to a short text. Outputs, if set, names the one output to use. One call may queue 512
	// requests, so RejectWhenFull needs a QueueSize above that.
	Model runtime.ModelConfig
	// File is the ONNX file within the source, such as "onnx/model_O2.onnx". "" means model.onnx,
	// onnx/model.onnx, or else the only ONNX file.
	File string
	// Hub says where the Hub and its cache are, and follows downloads.
	Hub hub.Options

	// MaxTokens replaces the model's limit on the length of a text, or of a query and document
	// together. The prompt and the special tokens count.
	MaxTokens int
	// Pooling replaces an Embedder's pooling.
	Pooling Pooling
	// Prompt replaces the model's default prompt, which is put before each text, or a Reranker's
	// query, unless a call names another.
	Prompt string
	// Prompts adds to the model's named prompts, or replaces some. The E5 models, for one, need
	// {"query": "query: ", "document": "passage: "}, and their files do not say so.
	Prompts map[string]string
}

// The names of prompts that every model accepts. They add nothing if it has no such prompt.
const (
	Query    = "query"
	Document = "document" // stands in for a model's "passage" or "corpus"
)

// Truncation says what becomes of a text with more tokens than the model's limit.
type Truncation int

const (
	// TruncateDefault cuts on the side that the model's files name, which is usually the end.
	TruncateDefault Truncation = iota
	// TruncateEnd keeps the start of the text.
	TruncateEnd
	// TruncateStart keeps the end of the text.
	TruncateStart
	// TruncateNever refuses the text with [ErrTooLong].
	TruncateNever
)

// ErrTooLong is the error for a long text under [TruncateNever]. It is also a [runtime.ErrInvalidInput].
var ErrTooLong = fmt.Errorf("%w: the text is too long", runtime.ErrInvalidInput)

// Info describes how a model is used, after its files and the [Config] have been read.
type Info struct {
	// Source is the folder, or the repository with its commit.
	Source string
	// MaxTokens is the limit on a text's length.
	MaxTokens int
	// Prompt is the default prompt, and Prompts has those that a call may name.
	Prompt  string
	Prompts map[string]string
	// Pooling lists an Embedder's poolings, whose results are joined. It is empty if the ONNX model pools by itself.
	Pooling []Pooling
	// Normalized says whether an Embedder scales its vectors to length 1 by default.
	Normalized bool
	// Activation is what a Reranker applies to its scores by default.
	Activation Activation
	// Assumptions has a sentence for each setting that the source itself does not give. The
	// runtime's logger has had them as warnings.
	Assumptions []string
}
