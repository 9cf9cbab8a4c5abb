package wordpiece

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// file is the part of tokenizer.json that decides a single text's ids.
type file struct {
	Added []struct {
		ID         int64  `json:"id"`
		Content    string `json:"content"`
		SingleWord bool   `json:"single_word"`
		Normalized bool   `json:"normalized"`
	} `json:"added_tokens"`
	Normalizer struct {
		Type         string `json:"type"`
		Clean        bool   `json:"clean_text"`
		SplitChinese bool   `json:"handle_chinese_chars"`
		StripAccents *bool  `json:"strip_accents"`
		Lowercase    bool   `json:"lowercase"`
	} `json:"normalizer"`
	PreTokenizer struct {
		Type string `json:"type"`
	} `json:"pre_tokenizer"`
	PostProcessor postProcessor `json:"post_processor"`
	Model         struct {
		Type         string          `json:"type"`
		Unknown      string          `json:"unk_token"`
		Continuation string          `json:"continuing_subword_prefix"`
		MaxWordRunes int             `json:"max_input_chars_per_word"`
		Vocabulary   json.RawMessage `json:"vocab"` // a list in other kinds of model
	} `json:"model"`
}

type postProcessor struct {
	Type string `json:"type"`
	// A template lists what goes around a text.
	Single []struct {
		SpecialToken *struct {
			ID string `json:"id"`
		}
	} `json:"single"`
	SpecialTokens map[string]struct {
		IDs []int64 `json:"ids"`
	} `json:"special_tokens"`
	// The older kinds give a token and its id for each end.
	First [2]json.RawMessage `json:"cls"`
	Last  [2]json.RawMessage `json:"sep"`
}

// Load reads a Hugging Face tokenizer.json of BERT's kind, and refuses any other. The file's
// own padding and truncation are ignored.
func Load(path string) (*Tokenizer, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	t, err := parse(data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return t, nil
}

func parse(data []byte) (*Tokenizer, error) {
	var f file
	if err := json.NewDecoder(transform.NewReader(bytes.NewReader(data), unicode.BOMOverride(transform.Nop))).Decode(&f); err != nil {
		return nil, fmt.Errorf("not a tokenizer.json: %w", err)
	}
	// Early files do not name their model's type.
	if cmp.Or(f.Model.Type, "WordPiece") != "WordPiece" || f.Normalizer.Type != "BertNormalizer" || f.PreTokenizer.Type != "BertPreTokenizer" {
		return nil, fmt.Errorf("only BERT's WordPiece tokenizer is supported, and this has model %q, normalizer %q and pre-tokenizer %q",
			f.Model.Type, f.Normalizer.Type, f.PreTokenizer.Type)
	}
	t := &Tokenizer{
		normalizer: normalizer{
			clean:        f.Normalizer.Clean,
			splitChinese: f.Normalizer.SplitChinese,
			stripAccents: *cmp.Or(f.Normalizer.StripAccents, &f.Normalizer.Lowercase),
			lowercase:    f.Normalizer.Lowercase,
		},
		continuation: f.Model.Continuation,
		maxWordRunes: f.Model.MaxWordRunes,
	}
	if err := json.Unmarshal(f.Model.Vocabulary, &t.vocabulary); err != nil {
		return nil, fmt.Errorf("reading the vocabulary: %w", err)
	}
	var ok bool
	t.unknown, ok = t.vocabulary[f.Model.Unknown]
	if !ok {
		return nil, fmt.Errorf("the vocabulary lacks its unknown token %q", f.Model.Unknown)
	}
	if t.maxWordRunes <= 0 {
		return nil, errors.New("max_input_chars_per_word is missing or not positive")
	}
	for _, added := range f.Added {
		if added.Normalized || added.SingleWord || added.Content == "" {
			return nil, fmt.Errorf("the added token %q is not supported: it must be matched as written, anywhere", added.Content)
		}
		t.literals = append(t.literals, literal{added.Content, added.ID})
		t.startsLiteral[added.Content[0]] = true
	}
	slices.SortStableFunc(t.literals, func(a, b literal) int { return len(b.text) - len(a.text) })
	var err error
	t.before, t.after, err = f.PostProcessor.frame()
	return t, err
}

// frame returns the ids that go before and after a text's own.
func (p postProcessor) frame() (before, after []int64, err error) {
	switch p.Type {
	case "":
		return nil, nil, nil
	case "BertProcessing", "RobertaProcessing":
		before, after = make([]int64, 1), make([]int64, 1)
		return before, after, errors.Join(json.Unmarshal(p.First[1], &before[0]), json.Unmarshal(p.Last[1], &after[0]))
	case "TemplateProcessing":
		side := &before
		for _, piece := range p.Single {
			if piece.SpecialToken == nil {
				side = &after
				continue
			}
			ids := p.SpecialTokens[piece.SpecialToken.ID].IDs
			if len(ids) == 0 {
				return nil, nil, fmt.Errorf("the template's token %q has no id", piece.SpecialToken.ID)
			}
			*side = append(*side, ids...)
		}
		return before, after, nil
	}
	return nil, nil, fmt.Errorf("the post-processor %q is not supported", p.Type)
}
