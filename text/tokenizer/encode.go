package tokenizer

import (
	"math"
	"slices"
)

// A token is an id and its place in the original text.
type token struct {
	Span
	id    int32
	added bool
}

func (t *Tokenizer) encode(layout template, texts ...string) Encoding {
	w := t.workers.Get().(*worker)
	defer t.release(w)

	var unread [2]bool
	var kept [2]int
	for i, text := range texts {
		w.tokens[i], unread[i] = t.tokenize(w, w.tokens[i][:0], text)
		kept[i] = len(w.tokens[i])
	}
	special := 0
	if !t.options.OmitSpecialTokens {
		special = len(layout) - len(texts)
	}
	if t.options.MaxTokens > 0 {
		kept[0], kept[1] = share(max(t.options.MaxTokens-special, 0), kept[0], kept[1])
	}

	e := newEncoding(kept[0] + kept[1] + special)
	for _, part := range layout {
		if part.text == none {
			if !t.options.OmitSpecialTokens {
				e.append(part.id, part.typeID, Span{}, true)
			}
			continue
		}
		text, tokens := texts[part.text], w.tokens[part.text]
		if unread[part.text] || kept[part.text] < len(tokens) {
			var cut int
			tokens, cut = truncate(tokens, kept[part.text], len(text), t.options.TruncateLeft)
			e.Truncated = true
			e.CutBytes += cut
		}
		for _, trim := range t.processor.trims {
			trim.apply(tokens, text, t.vocabulary)
		}
		for _, token := range tokens {
			e.append(int64(token.id), part.typeID, token.Span, false)
		}
	}
	return e
}

func newEncoding(size int) Encoding {
	return Encoding{
		IDs:     make([]int64, 0, size),
		TypeIDs: make([]int64, 0, size),
		Offsets: make([]Span, 0, size),
		Special: make([]bool, 0, size),
	}
}

func (e *Encoding) append(id, typeID int64, offsets Span, special bool) {
	e.IDs = append(e.IDs, id)
	e.TypeIDs = append(e.TypeIDs, typeID)
	e.Offsets = append(e.Offsets, offsets)
	e.Special = append(e.Special, special)
}

// tokenize returns a text's tokens, in out's memory. Under a limit it reads a window at the
// kept end of the text, widens that until it holds enough, and reports whether words are left unread.
func (t *Tokenizer) tokenize(w *worker, out []token, text string) (tokens []token, unread bool) {
	limit, size, left := math.MaxInt, len(text), false
	if t.options.MaxTokens > 0 {
		limit, left = t.options.MaxTokens, t.options.TruncateLeft
		size = min(limit, len(text))*windowPerToken + t.context*windowPerToken
	}
	for ; ; size *= windowGrowth {
		start, end := window(text, size, left)
		w.run(t.stages, text[start:end])
		if left {
			slices.Reverse(w.pieces)
		}
		words, whole := w.pieces, end-start == len(text)
		if !whole {
			words = words[:settledWords(w, t.context, left)]
		}
		out = out[:0]
		for len(words) > 0 {
			word, before := words[0], len(out)
			words = words[1:]
			out = t.appendTokens(w, out, word, start)
			if left {
				slices.Reverse(out[before:])
			}
			// The reference stops at the same word, and the counts decide which text of a pair is the longer.
			if len(out) >= limit && !word.added {
				unread = len(words) > 0 || !whole
				break
			}
		}
		if whole || unread {
			if left {
				slices.Reverse(out)
			}
			return out, unread
		}
	}
}

// appendTokens appends the tokens of a word, from a window that starts at shift in the text.
func (t *Tokenizer) appendTokens(w *worker, out []token, word piece, shift int) []token {
	if word.added {
		return append(out, token{Span{shift + word.start, shift + word.end}, word.id, true})
	}
	text := w.text.slice(word.start, word.end)
	tokens := t.tokenizeWord(w, text.bytes)
	out = slices.Grow(out, len(tokens))
	for _, found := range tokens {
		source := text.source(found.start, found.end)
		out = append(out, token{Span{shift + source.Start, shift + source.End}, found.id, false})
	}
	return out
}
