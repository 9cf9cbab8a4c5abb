package testmodel

import (
	"fmt"
	"strings"
)

// DecoderTokenizer returns a tokenizer.json for a [Decoder]. Token 7 is the word "w7", and words are joined by spaces.
func DecoderTokenizer() string {
	words := make([]string, DecoderVocabulary)
	for id := range words {
		words[id] = fmt.Sprintf(`"w%d": %[1]d`, id)
	}
	return `{"pre_tokenizer": {"type": "BertPreTokenizer"}, "decoder": {"type": "WordPiece", "prefix": "##", "cleanup": false},
	"model": {"type": "WordPiece", "unk_token": "w0", "continuing_subword_prefix": "##", "max_input_chars_per_word": 100, "vocab": {` + strings.Join(words, ",") + "}}}"
}
