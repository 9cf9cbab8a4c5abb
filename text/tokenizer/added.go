package tokenizer

import (
	"bytes"
	"unicode/utf8"
)

// An addedToken is found in the text as a whole, before the model sees it.
type addedToken struct {
	Content    string `json:"content"`
	SingleWord bool   `json:"single_word"`
	LStrip     bool   `json:"lstrip"`
	RStrip     bool   `json:"rstrip"`
	Normalized bool   `json:"normalized"`
	Special    bool   `json:"special"`

	id   int32
	text string // Content, normalized if the token asks for that
}

// findAdded returns the stage, if one is needed, that takes these tokens out of the text.
func findAdded(tokens []addedToken) []stage {
	if len(tokens) == 0 {
		return nil
	}
	f := addedFinder{tokens: tokens}
	indexes := map[string]int32{}
	for i, token := range tokens {
		if token.text != "" {
			indexes[token.text] = int32(i)
			f.starts[token.text[0]] = true
		}
	}
	f.trie = newTrie(indexes)
	return []stage{splitting(f.split)}
}

type addedFinder struct {
	tokens []addedToken
	trie   *trie // to indexes of tokens
	starts [256]bool
}

// split takes the leftmost token each time, and the longest of those that start there.
func (f *addedFinder) split(out []piece, all alignedText, p piece) []piece {
	text := all.bytes[:p.end]
	done := p.start
	for at := p.start; at < p.end; {
		if !f.starts[text[at]] {
			at++
			continue
		}
		index, length := f.trie.longest(root, text[at:])
		if length == 0 {
			at++
			continue
		}
		token, start, end := f.tokens[index], at, at+length
		at = end
		if token.SingleWord && touchesWord(text[p.start:start], text[end:]) {
			continue
		}
		if token.LStrip {
			start = done + len(bytes.TrimRightFunc(text[done:max(start, done)], space.has))
		}
		if token.RStrip {
			end = max(end, done)
			end += space.run(text[end:])
		}
		if start >= end {
			continue
		}
		out = appendText(out, done, start)
		source := all.source(start, end)
		out = append(out, piece{start: source.Start, end: source.End, id: token.id, added: true})
		done = end
	}
	return appendText(out, done, p.end)
}

func touchesWord(before, after []byte) bool {
	last, _ := utf8.DecodeLastRune(before)
	next, _ := utf8.DecodeRune(after)
	return wordPart.has(last) || wordPart.has(next)
}
