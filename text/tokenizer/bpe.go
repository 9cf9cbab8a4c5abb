package tokenizer

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"
)

// bpe starts from a word's characters and merges neighbors, always the pair of lowest rank, leftmost first.
type bpe struct {
	ids          map[string]int32
	charIDs      []int32 // of the tokens that are one character, by that character
	merges       map[[2]int32]merge
	unknown      int32 // with none, unknown characters are dropped
	fuseUnknown  bool
	ignoreMerges bool // a word that is a token stays whole
	fallback     *byteFallback
}

type merge struct{ rank, id int32 }

func newBPE(c *modelConfig) (model, *vocabulary, error) {
	switch {
	case c.Dropout != 0:
		return nil, nil, unsupported("BPE setting", "dropout")
	case c.Prefix != "":
		return nil, nil, unsupported("BPE setting", "continuing_subword_prefix")
	case c.Suffix != "":
		return nil, nil, unsupported("BPE setting", "end_of_word_suffix")
	}
	v, unknown, err := c.readVocabulary()
	if err != nil {
		return nil, nil, err
	}
	pairs, err := readMerges(c.Merges)
	if err != nil {
		return nil, nil, fmt.Errorf("the BPE model needs a list of merges: %w", err)
	}
	m := &bpe{
		ids: v.ids, charIDs: charIDs(v.ids), merges: make(map[[2]int32]merge, len(pairs)), unknown: unknown,
		fuseUnknown: c.FuseUnknown, ignoreMerges: c.IgnoreMerges, fallback: newByteFallback(c, v),
	}
	for rank, pair := range pairs {
		left, hasLeft := v.ids[pair[0]]
		right, hasRight := v.ids[pair[1]]
		id, hasBoth := v.ids[pair[0]+pair[1]]
		if !hasLeft || !hasRight || !hasBoth {
			return nil, nil, fmt.Errorf("the merge %q needs a token that is not in the vocab", pair)
		}
		m.merges[[2]int32{left, right}] = merge{int32(rank), id}
	}
	return m, v, nil
}

func charIDs(ids map[string]int32) (byChar []int32) {
	for token, id := range ids {
		if r, size := utf8.DecodeRuneInString(token); size > 0 && size == len(token) {
			for len(byChar) <= int(r) {
				byChar = append(byChar, none)
			}
			byChar[r] = id
		}
	}
	return byChar
}

func (m *bpe) knows(r rune) bool { return int(r) < len(m.charIDs) && m.charIDs[r] != none }

// readMerges reads pairs, or the older lines with a space between the two tokens.
func readMerges(data []byte) ([][2]string, error) {
	var pairs [][2]string
	if bytes.HasPrefix(bytes.TrimSpace(bytes.TrimPrefix(data, []byte("["))), []byte("[")) {
		err := json.Unmarshal(data, &pairs)
		return pairs, err
	}
	var lines []string
	if err := json.Unmarshal(data, &lines); err != nil {
		return nil, err
	}
	for _, line := range lines {
		if !strings.HasPrefix(line, "#version") {
			left, right, _ := strings.Cut(line, " ")
			pairs = append(pairs, [2]string{left, right})
		}
	}
	return pairs, nil
}

func (m *bpe) tokenize(w *worker, word []byte) {
	if m.ignoreMerges {
		if id, ok := m.ids[string(word)]; ok {
			w.wordTokens = append(w.wordTokens, wordToken{0, len(word), id})
			return
		}
	}
	w.wordTokens = w.merger.merge(m.characters(w.wordTokens, word), m.merges)
}

// characters returns the tokens that merging starts from. As in the reference, each starts
// where the last ended, even after a dropped character, and an unknown token waits for byte tokens.
func (m *bpe) characters(out []wordToken, word []byte) []wordToken {
	out = slices.Grow(out, utf8.RuneCount(word))
	end, unknownBytes := 0, 0
	add := func(id int32, size int) {
		if size > 0 {
			out = append(out, wordToken{end, end + size, id})
			end += size
		}
	}
	for len(word) > 0 {
		r, size := utf8.DecodeRune(word)
		char := word[:size]
		word = word[size:]
		switch {
		case m.knows(r):
			add(m.unknown, unknownBytes)
			add(m.charIDs[r], size)
			unknownBytes = 0
		case m.fallback.covers(char):
			for _, b := range char {
				add(m.fallback[b], 1)
			}
		case m.unknown == none:
		case m.fuseUnknown:
			unknownBytes += size
		default:
			add(m.unknown, unknownBytes)
			unknownBytes = size
		}
	}
	add(m.unknown, unknownBytes)
	return out
}

// wordSplitter returns a stage, if one is possible, that splits before a space wherever no
// token reaches across. It changes no id. Files in Llama 2's layout leave the whole text as
// one word, which could neither be cached nor be truncated early.
func (m *bpe) wordSplitter() []stage {
	const metaspace = '▁'
	if !m.knows(metaspace) || m.ignoreMerges || !m.fallback.complete() {
		return nil
	}
	joined := map[rune]bool{} // the characters that a token has before a space
	for token := range m.ids {
		previous := rune(none)
		for _, r := range token {
			if r == metaspace {
				joined[previous] = true
			}
			previous = r
		}
	}
	match := literal(string(metaspace))
	return []stage{splitting(func(out []piece, all alignedText, p piece) []piece {
		text, done := all.bytes[:p.end], p.start
		for start, end := match.find(text, done); start < end; start, end = match.find(text, end) {
			previous, _ := utf8.DecodeLastRune(text[done:start])
			if m.knows(previous) && !joined[previous] {
				out, done = appendText(out, done, start), start
			}
		}
		return appendText(out, done, p.end)
	})}
}
