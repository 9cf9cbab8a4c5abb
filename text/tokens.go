package text

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/ortlane/ortlane/runtime"
	"github.com/ortlane/ortlane/text/tokenizer"
)

// tokens is a text, or a pair of texts, within the model's length limit.
type tokens struct {
	ids, types []int64
	truncated  bool
}

// reading is how one call turns texts into tokens.
type reading struct {
	prompt     string
	truncation Truncation // not TruncateDefault
}

func (e *encoder) newReading(promptName string, truncation Truncation) (reading, error) {
	r := reading{e.info.Prompt, cmp.Or(truncation, e.side)}
	if truncation < TruncateDefault || truncation > TruncateNever {
		return r, fmt.Errorf("%w: Truncation is %d; use TruncateDefault, TruncateEnd, TruncateStart or TruncateNever", runtime.ErrInvalidInput, truncation)
	}
	if promptName == "" {
		return r, nil
	}
	prompt, known := e.info.Prompts[promptName]
	if !known {
		return r, fmt.Errorf("%w: the model has no prompt named %.80q, only %q", runtime.ErrInvalidInput, promptName, slices.Sorted(maps.Keys(e.info.Prompts)))
	}
	r.prompt = prompt
	return r, nil
}

// tokenize takes a text and, for a pair, a second.
func (e *encoder) tokenize(r reading, text string, second ...string) (tokens, error) {
	limited := e.tokenizer.With(tokenizer.Options{MaxTokens: e.info.MaxTokens, TruncateLeft: r.truncation == TruncateStart})
	var encoding tokenizer.Encoding
	if len(second) == 0 {
		encoding = limited.Encode(e.fold(r.prompt + text))
	} else {
		encoding = limited.EncodePair(e.fold(r.prompt+text), e.fold(second[0]))
	}
	if encoding.Truncated && r.truncation == TruncateNever {
		return tokens{}, e.tooLong()
	}
	return tokens{encoding.IDs, encoding.TypeIDs, encoding.Truncated}, nil
}

func (e *encoder) tooLong() error {
	return fmt.Errorf("%w: the model takes %d tokens; shorten it, or allow truncation", ErrTooLong, e.info.MaxTokens)
}

// fold applies the model's do_lower_case. Python's lower case of İ keeps the dot, and Go's does not.
func (e *encoder) fold(text string) string {
	if !e.lowerCase {
		return text
	}
	return strings.ToLower(strings.ReplaceAll(text, "İ", "i\u0307"))
}

// promptLength counts the tokens that come before the text's own.
func (e *encoder) promptLength(prompt string) int {
	ids := e.tokenizer.Encode(e.fold(prompt)).IDs
	if len(ids) > 0 && e.tokenizer.IsSpecial(ids[len(ids)-1]) {
		return len(ids) - 1
	}
	return len(ids)
}

// fitIDs checks a caller's own ids. Like the tokenizer, it keeps a special token at the end that it cuts.
func (e *encoder) fitIDs(ids []int64, r reading) (tokens, error) {
	if i := slices.IndexFunc(ids, func(id int64) bool { return id < 0 || id >= e.vocabulary }); i >= 0 {
		return tokens{}, fmt.Errorf("%w: the id %d is not in the model's vocabulary of %d: use the model's own tokenizer", runtime.ErrInvalidInput, ids[i], e.vocabulary)
	}
	kept, limit := ids, e.info.MaxTokens
	switch {
	case len(ids) <= limit:
	case r.truncation == TruncateNever:
		return tokens{}, e.tooLong()
	case r.truncation == TruncateStart:
		kept = slices.Clone(ids[len(ids)-limit:])
		if e.tokenizer.IsSpecial(ids[0]) {
			kept[0] = ids[0]
		}
	default:
		kept = slices.Clone(ids[:limit])
		if last := ids[len(ids)-1]; e.tokenizer.IsSpecial(last) {
			kept[limit-1] = last
		}
	}
	return tokens{kept, make([]int64, len(kept)), len(kept) < len(ids)}, nil
}
