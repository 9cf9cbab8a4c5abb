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

// unlimited is more tokens than any text has, and leaves room for arithmetic.
const unlimited = math.MaxInt / 64

func (t *Tokenizer) encode(layout template, texts ...string) Encoding {
	w := t.workers.Get().(*worker)
	defer t.release(w)

	special, room := 0, unlimited
	if !t.options.OmitSpecialTokens {
		special = len(layout) - len(texts)
	}
	if t.options.MaxTokens > 0 {
		room = min(max(t.options.MaxTokens-special, 0), unlimited)
	}
	kept := t.fill(w, texts, room)

	e := newEncoding(kept[0] + kept[1] + special)
	for _, part := range layout {
		if part.text == none {
			if !t.options.OmitSpecialTokens {
				e.append(part.id, part.typeID, Span{}, true)
			}
			continue
		}
		text, tokens := texts[part.text], w.tokens[part.text]
		if kept[part.text] < len(tokens) {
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

// fill puts enough of each text's tokens in w.tokens, and returns how many of each fit in room.
func (t *Tokenizer) fill(w *worker, texts []string, room int) (kept [2]int) {
	for wanted := room + 1; ; wanted *= growth {
		var found [2]int
		for i, text := range texts {
			w.tokens[i] = t.tokenize(w, w.tokens[i][:0], text, wanted)
			found[i] = len(w.tokens[i])
		}
		// An odd token goes to the longer text, which is known only once the shorter has ended.
		if room%2 == 0 || min(found[0], found[1]) < wanted {
			kept[0], kept[1] = share(room, found[0], found[1])
			return kept
		}
	}
}

// tokenize returns, in out's memory, all of a text's tokens or at least as many as are wanted.
// It reads a window at the end of the text that truncation keeps, and widens that until it holds enough.
func (t *Tokenizer) tokenize(w *worker, out []token, text string, wanted int) []token {
	left := t.options.TruncateLeft
	for size := (wanted + t.context) * windowPerToken; ; size *= growth {
		start, end := window(text, size, left)
		w.run(t.stages, text[start:end])
		if left {
			slices.Reverse(w.pieces)
		}
		words, whole := w.pieces, end-start == len(text)
		if !whole {
			words = words[:settledWords(w, t.context, left)]
		}
		for out = out[:0]; len(words) > 0 && len(out) < wanted; words = words[1:] {
			before := len(out)
			out = t.appendTokens(w, out, words[0], start)
			if left {
				slices.Reverse(out[before:])
			}
		}
		if whole || len(out) >= wanted {
			if left {
				slices.Reverse(out)
			}
			return out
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
