// Package wordpiece turns text into the token ids of BERT-like models, as Hugging Face's
// tokenizers package does.
//
// It is part of an example, not of ortlane's API, and may change: copy it.
package wordpiece

import (
	"strings"
	"unicode"
	"unicode/utf8"
)

// Tokenizer is safe for concurrent use. Make one with [Load].
type Tokenizer struct {
	normalizer
	vocabulary    map[string]int64
	continuation  string // marks a piece that does not begin its word
	maxWordRunes  int
	unknown       int64
	before, after []int64
	literals      []literal // longest first
	startsLiteral [256]bool
}

// literal is a token, such as [SEP], that is recognised before the text is normalised.
type literal struct {
	text string
	id   int64
}

// Encode returns the ids of text, between the model's start and end tokens. The text is cut to
// make at most limit ids, counting those. Invalid UTF-8 counts as U+FFFD, which BERT drops.
func (t *Tokenizer) Encode(text string, limit int) []int64 {
	room := max(limit-len(t.after), len(t.before))
	ids := append(make([]int64, 0, min(room, len(text)/3+8)), t.before...)
	for text != "" && len(ids) < room {
		plain, found := t.nextLiteral(text)
		ids = t.appendWords(ids, t.normalize(plain), room)
		if found.text != "" {
			ids = append(ids, found.id)
		}
		text = text[len(plain)+len(found.text):]
	}
	return append(ids[:min(len(ids), room)], t.after...)
}

// nextLiteral returns the first literal in text, if any, and what comes before it.
func (t *Tokenizer) nextLiteral(text string) (string, literal) {
	for i := range len(text) {
		if !t.startsLiteral[text[i]] {
			continue
		}
		for _, l := range t.literals {
			if strings.HasPrefix(text[i:], l.text) {
				return text[:i], l
			}
		}
	}
	return text, literal{}
}

// appendWords splits at spaces and around punctuation, and stops once ids fills room.
func (t *Tokenizer) appendWords(ids []int64, text string, room int) []int64 {
	start := 0
	for i, r := range text {
		space := unicode.IsSpace(r)
		if !space && !isPunctuation(r) {
			continue
		}
		ids = t.appendPieces(ids, text[start:i])
		start = i + utf8.RuneLen(r)
		if !space {
			ids = t.appendPieces(ids, text[i:start])
		}
		if len(ids) >= room {
			return ids
		}
	}
	return t.appendPieces(ids, text[start:])
}

// appendPieces spells word with the longest pieces first, or else as one unknown token.
func (t *Tokenizer) appendPieces(ids []int64, word string) []int64 {
	if utf8.RuneCountInString(word) > t.maxWordRunes {
		return append(ids, t.unknown)
	}
	wordStart := len(ids)
	for prefix := ""; word != ""; prefix = t.continuation {
		piece := prefix + word
		id, known := t.vocabulary[piece]
		for !known {
			_, last := utf8.DecodeLastRuneInString(piece)
			piece = piece[:len(piece)-last]
			if len(piece) == len(prefix) {
				return append(ids[:wordStart], t.unknown)
			}
			id, known = t.vocabulary[piece]
		}
		ids = append(ids, id)
		word = word[len(piece)-len(prefix):]
	}
	return ids
}
