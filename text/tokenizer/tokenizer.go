package tokenizer

import (
	"fmt"
	"os"
	"sync"
)

// A Tokenizer turns text into token ids and back. It is safe for concurrent use.
type Tokenizer struct {
	options Options

	vocabulary *vocabulary
	stages     []stage // from a text to its words
	byteLevel  bool    // the model spells each byte as a character
	model      model
	processor  processor
	decoders   []decoderStage
	context    int // how many characters around a word can change it
	workers    *sync.Pool
}

// Options change what a Tokenizer does. See [Tokenizer.With].
type Options struct {
	// MaxTokens is the most tokens in an Encoding, special ones included. Zero or less means
	// no limit. Of a pair, the longer text is cut first. The special tokens are never cut,
	// even where they alone are more than MaxTokens.
	MaxTokens int
	// TruncateLeft keeps the end of a text that is too long, in place of its start.
	TruncateLeft bool
	// OmitSpecialTokens encodes without putting tokens such as [CLS] around the text.
	// Those that are written in the text are still recognized.
	OmitSpecialTokens bool
	// DecodeSpecialTokens keeps special tokens in decoded text.
	DecodeSpecialTokens bool
}

// An Encoding is a text, or a pair of texts, as tokens. Its slices have one element for each token.
type Encoding struct {
	IDs     []int64
	TypeIDs []int64 // the model's token_type_ids
	// Offsets say which bytes of its own text each token stands for. Tokens that share a
	// character each cover all of it.
	Offsets []Span
	// Special marks the tokens that were put around the text. Their offsets are zero.
	Special []bool

	// Truncated reports that tokens were left out to keep to [Options.MaxTokens].
	Truncated bool
	// CutBytes is how much text, of both texts of a pair, lies beyond the tokens that
	// truncation kept. It counts bytes because most of that text is never tokenized.
	CutBytes int
}

// A Span is the bytes text[Start:End].
type Span struct{ Start, End int }

// Load reads a tokenizer.json file. The padding and truncation saved in it are ignored:
// they are often not the model's limits.
func Load(path string) (*Tokenizer, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, fmt.Errorf("tokenizer: %w", err)
	}
	t, err := parse(data)
	if err != nil {
		return nil, fmt.Errorf("tokenizer: %s: %w", path, err)
	}
	return t, nil
}

// Parse is like [Load], for the contents of the file.
func Parse(data []byte) (*Tokenizer, error) {
	t, err := parse(data)
	if err != nil {
		return nil, fmt.Errorf("tokenizer: %w", err)
	}
	return t, nil
}

// With returns a Tokenizer that has these options in place of t's. It is cheap, as the two share all else.
func (t *Tokenizer) With(options Options) *Tokenizer {
	changed := *t
	changed.options = options
	return &changed
}

// Encode returns the tokens of a text, with the special tokens that the model expects around it.
func (t *Tokenizer) Encode(text string) Encoding {
	return t.encode(t.processor.single, text)
}

// EncodePair returns two texts, such as a query and a passage, as one input.
func (t *Tokenizer) EncodePair(a, b string) Encoding {
	return t.encode(t.processor.pair, a, b)
}

// TokenID returns the id of a token, spelled as in the vocabulary.
func (t *Tokenizer) TokenID(token string) (id int64, ok bool) {
	found, ok := t.vocabulary.id(token)
	return int64(found), ok
}

// Token returns the token that has this id, spelled as in the vocabulary.
func (t *Tokenizer) Token(id int64) (token string, ok bool) {
	if id < 0 || id >= int64(len(t.vocabulary.tokens)) {
		return "", false
	}
	token = t.vocabulary.tokens[id]
	return token, token != ""
}

// IsSpecial reports whether the file marks this id as a special token, which Decode leaves out.
func (t *Tokenizer) IsSpecial(id int64) bool {
	return t.vocabulary.added[id].Special
}

// VocabularySize is one more than the highest id.
func (t *Tokenizer) VocabularySize() int {
	return len(t.vocabulary.tokens)
}
