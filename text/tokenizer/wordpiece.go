package tokenizer

import (
	"errors"
	"unicode/utf8"
)

// wordPiece takes the longest token each time. A word that it cannot finish is unknown as a whole.
type wordPiece struct {
	trie         *trie
	continuation int32 // the node after the prefix of tokens inside a word
	unknown      int32
	maxChars     int
}

func newWordPiece(c *modelConfig) (model, *vocabulary, error) {
	v, unknown, err := c.readVocabulary()
	if err != nil {
		return nil, nil, err
	}
	if unknown == none {
		return nil, nil, errors.New("the WordPiece model has no unk_token")
	}
	m := &wordPiece{trie: newTrie(v.ids), continuation: root, unknown: unknown, maxChars: valueOr(c.MaxWordChars, 100)}
	for _, b := range []byte(c.Prefix) {
		m.continuation = m.trie.child(m.continuation, b)
	}
	return m, v, nil
}

func (m *wordPiece) tokenize(w *worker, word []byte) {
	at := 0
	if utf8.RuneCount(word) <= m.maxChars {
		for node := int32(root); at < len(word); node = m.continuation {
			id, length := m.trie.longest(node, word[at:])
			if length == 0 {
				break
			}
			w.wordTokens = append(w.wordTokens, wordToken{at, at + length, id})
			at += length
		}
	}
	if at < len(word) {
		w.wordTokens = append(w.wordTokens[:0], wordToken{0, len(word), m.unknown})
	}
}
