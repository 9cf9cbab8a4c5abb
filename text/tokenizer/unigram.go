package tokenizer

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"
)

// unknownPenalty is how far an unknown character scores below the worst token.
const unknownPenalty = 10

// unigram takes the tokens whose scores have the highest sum.
type unigram struct {
	ids          map[string]int32
	trie         *trie
	scores       []float64
	unknown      int32
	unknownScore float64
	fallback     *byteFallback
}

func newUnigram(c *modelConfig) (model, *vocabulary, error) {
	var entries []scoredToken
	if err := json.Unmarshal(c.Vocab, &entries); err != nil {
		return nil, nil, fmt.Errorf("the Unigram model's vocab must list tokens with their scores: %w", err)
	}
	m := &unigram{ids: make(map[string]int32, len(entries)), scores: make([]float64, len(entries)), unknown: valueOr(c.UnknownID, none)}
	if m.unknown < 0 || int(m.unknown) >= len(entries) {
		return nil, nil, errors.New("the Unigram model needs an unk_id that is in its vocab")
	}
	v := newVocabulary(m.ids, len(entries))
	for id, entry := range entries {
		m.ids[entry.token], m.scores[id], v.tokens[id] = int32(id), entry.score, entry.token
	}
	m.trie, m.unknownScore, m.fallback = newTrie(m.ids), slices.Min(m.scores)-unknownPenalty, newByteFallback(c, v)
	return m, v, nil
}

type scoredToken struct {
	token string
	score float64
}

// UnmarshalJSON reads ["token", score], which is known to be valid JSON.
func (s *scoredToken) UnmarshalJSON(data []byte) (err error) {
	comma := bytes.LastIndexByte(data, ',')
	if data[0] != '[' || comma < 0 {
		return fmt.Errorf("found %.40s", data)
	}
	token := bytes.TrimSpace(data[1:comma])
	if token[0] == '"' && bytes.IndexAny(token[1:], `"\`) == len(token)-2 && utf8.Valid(token) {
		s.token = string(token[1 : len(token)-1])
	} else if err = json.Unmarshal(token, &s.token); err != nil {
		return err
	}
	s.score, err = parseScore(string(bytes.TrimSpace(data[comma+1 : len(data)-1])))
	return err
}

// parseScore rounds as the reference does: first the digits, then their quotient by a
// power of ten. The last bit decides between paths that hold the same tokens in another order.
func parseScore(text string) (float64, error) {
	whole, fraction, _ := strings.Cut(text, ".")
	digits, err := strconv.ParseInt(whole+fraction, 10, 64)
	if err != nil {
		return strconv.ParseFloat(text, 64)
	}
	return float64(digits) / math.Pow10(len(fraction)), nil
}

// A path is the best way found to one place in a word: its score, and its last token.
type path struct {
	score      float64
	id, length int32
}

func (m *unigram) tokenize(w *worker, word []byte) {
	paths := m.bestPaths(w, word)
	for end := len(word); end > 0; {
		last := paths[end]
		start := end - int(last.length)
		if last.id == m.unknown {
			for start > 0 && paths[start].id == m.unknown {
				start -= int(paths[start].length)
			}
			m.appendUnknown(w, word, start, end)
		} else {
			w.wordTokens = append(w.wordTokens, wordToken{start, end, last.id})
		}
		end = start
	}
	slices.Reverse(w.wordTokens)
}

func (m *unigram) bestPaths(w *worker, word []byte) []path {
	w.paths = append(w.paths[:0], make([]path, len(word)+1)...)
	paths := w.paths
	offer := func(start, end int, id int32, score float64) {
		score += paths[start].score
		if paths[end].length == 0 || score > paths[end].score {
			paths[end] = path{score, id, int32(end - start)}
		}
	}
	for start := 0; start < len(word); {
		_, size := utf8.DecodeRune(word[start:])
		known := false
		for end, node := start+1, int32(root); end <= len(word); end++ {
			node = m.trie.child(node, word[end-1])
			if node == none {
				break
			}
			if id := m.trie.nodes[node].value; id != none {
				offer(start, end, id, m.scores[id])
				known = known || end == start+size
			}
		}
		if !known {
			offer(start, start+size, m.unknown, m.unknownScore)
		}
		start += size
	}
	return paths
}

// appendUnknown appends, last first, the tokens for a run of unknown characters.
func (m *unigram) appendUnknown(w *worker, word []byte, start, end int) {
	run := word[start:end]
	switch id, known := m.ids[string(run)]; {
	case known:
		w.wordTokens = append(w.wordTokens, wordToken{start, end, id})
	case m.fallback.covers(run):
		for _, b := range slices.Backward(run) {
			w.wordTokens = append(w.wordTokens, wordToken{start, end, m.fallback[b]})
		}
	default:
		w.wordTokens = append(w.wordTokens, wordToken{start, end, m.unknown})
	}
}
