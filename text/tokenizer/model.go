package tokenizer

import (
	"bytes"
	"encoding/json"
	"fmt"
)

// maxUnusedIDs bounds the gaps between ids, so that a small file cannot ask for much memory.
const maxUnusedIDs = 1 << 20

// A model splits one word into tokens, and appends them to w.wordTokens.
type model interface {
	tokenize(w *worker, word []byte)
}

// A wordToken is an id and the bytes of its word that it stands for, of which there is at least one.
type wordToken struct {
	start, end int
	id         int32
}

type modelConfig struct {
	Type         string          `json:"type"`
	Vocab        json.RawMessage `json:"vocab"`
	UnknownToken *string         `json:"unk_token"`
	UnknownID    *int32          `json:"unk_id"`
	Prefix       string          `json:"continuing_subword_prefix"`
	Suffix       string          `json:"end_of_word_suffix"`
	MaxWordChars *int            `json:"max_input_chars_per_word"`
	Merges       json.RawMessage `json:"merges"`
	Dropout      float64         `json:"dropout"`
	FuseUnknown  bool            `json:"fuse_unk"`
	ByteFallback bool            `json:"byte_fallback"`
	IgnoreMerges bool            `json:"ignore_merges"`
}

// kind returns the model's type, which older files leave to be told from its fields.
func (c *modelConfig) kind() string {
	switch {
	case c.Type != "":
		return c.Type
	case c.Merges != nil:
		return "BPE"
	case c.MaxWordChars != nil:
		return "WordPiece"
	case bytes.HasPrefix(c.Vocab, []byte("[")):
		return "Unigram"
	}
	return "WordLevel"
}

func newModel(c *modelConfig) (model, *vocabulary, error) {
	switch c.kind() {
	case "WordPiece":
		return newWordPiece(c)
	case "BPE":
		return newBPE(c)
	case "Unigram":
		return newUnigram(c)
	}
	return nil, nil, unsupported("model", c.kind())
}

// readVocabulary reads a vocabulary that is saved as a map, and finds its unknown token, or none.
func (c *modelConfig) readVocabulary() (v *vocabulary, unknown int32, err error) {
	ids := make(map[string]int32, bytes.Count(c.Vocab, []byte(",")))
	if err = json.Unmarshal(c.Vocab, &ids); err != nil {
		return nil, none, fmt.Errorf("the model's vocab must map tokens to ids: %w", err)
	}
	v = newVocabulary(ids, len(ids))
	for token, id := range ids {
		if id < 0 || int(id) > len(ids)+maxUnusedIDs {
			return nil, none, fmt.Errorf("the token %q has the id %d, far outside a vocab of %d", token, id, len(ids))
		}
		v.setToken(id, token)
	}
	if c.UnknownToken == nil {
		return v, none, nil
	}
	unknown, ok := ids[*c.UnknownToken]
	if !ok {
		return nil, none, fmt.Errorf("the model's unk_token %q is not in its vocab", *c.UnknownToken)
	}
	return v, unknown, nil
}
