package tokenizer_test

import (
	"testing"

	"github.com/ortlane/ortlane/text/tokenizer"
)

func FuzzEncode(f *testing.F) {
	var all []*tokenizer.Tokenizer
	for _, name := range names(f) {
		all = append(all, load(f, name))
	}
	for i, text := range awkwardTexts(f) {
		f.Add(text, uint8(i), uint8(i), i%2 == 0)
	}
	f.Fuzz(func(t *testing.T, text string, which, limit uint8, left bool) {
		tok := all[int(which)%len(all)]
		checkTruncation(t, tok, text, int(limit)+1, left)
		checkStreaming(t, tok, tok.EncodePair(text, text).IDs)
	})
}

func FuzzParse(f *testing.F) {
	for _, name := range names(f) {
		file, _ := open(f, name)
		f.Add([]byte(file))
	}
	texts := awkwardTexts(f)
	f.Fuzz(func(t *testing.T, file []byte) {
		tok, err := tokenizer.Parse(file)
		if err != nil {
			return
		}
		for _, text := range texts {
			checkStreaming(t, tok, tok.With(tokenizer.Options{MaxTokens: 30}).EncodePair(text, text).IDs)
		}
	})
}
