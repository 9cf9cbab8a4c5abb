package tokenizer

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

type file struct {
	Version       string       `json:"version"`
	AddedTokens   []addedToken `json:"added_tokens"`
	Normalizer    *component   `json:"normalizer"`
	PreTokenizer  *component   `json:"pre_tokenizer"`
	Model         *modelConfig `json:"model"`
	PostProcessor *component   `json:"post_processor"`
	Decoder       *component   `json:"decoder"`
}

// A component is a normalizer, pre-tokenizer, post-processor or decoder. Its type says which fields count.
type component struct {
	Type string `json:"type"`

	Normalizers   []*component `json:"normalizers"`
	PreTokenizers []*component `json:"pretokenizers"`
	Processors    []*component `json:"processors"`
	Decoders      []*component `json:"decoders"`

	CleanText    bool   `json:"clean_text"`
	ChineseChars bool   `json:"handle_chinese_chars"`
	StripAccents *bool  `json:"strip_accents"`
	Lowercase    bool   `json:"lowercase"`
	StripLeft    bool   `json:"strip_left"`
	StripRight   bool   `json:"strip_right"`
	Prepend      string `json:"prepend"`
	Charsmap     []byte `json:"precompiled_charsmap"`

	Pattern  patternConfig `json:"pattern"`
	Content  string        `json:"content"`
	Behavior behavior      `json:"behavior"`
	Invert   bool          `json:"invert"`

	IndividualDigits bool   `json:"individual_digits"`
	AddPrefixSpace   *bool  `json:"add_prefix_space"`
	UseRegex         *bool  `json:"use_regex"`
	TrimOffsets      bool   `json:"trim_offsets"`
	Replacement      string `json:"replacement"`
	PrependScheme    string `json:"prepend_scheme"`
	Split            *bool  `json:"split"`

	Single        []templateItem                    `json:"single"`
	Pair          []templateItem                    `json:"pair"`
	SpecialTokens map[string]struct{ IDs []uint32 } `json:"special_tokens"`
	CLS           [2]json.RawMessage                `json:"cls"` // a token and its id
	SEP           [2]json.RawMessage                `json:"sep"`

	Prefix  string `json:"prefix"`
	Cleanup bool   `json:"cleanup"`
	Start   int    `json:"start"`
	Stop    int    `json:"stop"`
}

// flatten returns the components of nested sequences, in order.
func (c *component) flatten() []*component {
	if c == nil {
		return nil
	}
	if c.Type != "Sequence" {
		return []*component{c}
	}
	var all []*component
	for _, child := range slices.Concat(c.Normalizers, c.PreTokenizers, c.Processors, c.Decoders) {
		all = append(all, child.flatten()...)
	}
	return all
}

// valueOr returns a setting, or its default where the file has none.
func valueOr[T any](setting *T, fallback T) T {
	if setting == nil {
		return fallback
	}
	return *setting
}

func unsupported(kind, name string) error {
	return fmt.Errorf("the %s %q is not supported; the documentation of package tokenizer lists what is: %w", kind, name, errors.ErrUnsupported)
}

func parse(data []byte) (*Tokenizer, error) {
	f, err := readFile(data)
	if err != nil {
		return nil, err
	}
	t := &Tokenizer{workers: &sync.Pool{New: func() any { return newWorker() }}}
	if t.model, t.vocabulary, err = newModel(f.Model); err != nil {
		return nil, err
	}
	if err = t.setStages(f); err != nil {
		return nil, err
	}
	if t.processor, err = newProcessor(f.PostProcessor); err != nil {
		return nil, err
	}
	if t.decoders, err = newDecoderStages(f.Decoder); err != nil {
		return nil, err
	}
	return t, nil
}

func readFile(data []byte) (*file, error) {
	// Editors on Windows add a byte order mark, or save as UTF-16.
	data, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	var f file
	if err == nil {
		err = json.Unmarshal(data, &f)
	}
	switch {
	case err != nil:
		return nil, fmt.Errorf("not a tokenizer.json, or a damaged one; download it again: %w", err)
	case f.Model == nil:
		return nil, errors.New(`no "model" in the file; use the one named tokenizer.json`)
	case cmp.Or(f.Version, "1.0") != "1.0":
		return nil, unsupported("file version", f.Version)
	}
	return &f, nil
}

// setStages puts together the way from a text to its words. Added tokens are found
// before the normalizers or after them, as each token asks.
func (t *Tokenizer) setStages(f *file) error {
	normalizers, err := newNormalizers(f.Normalizer)
	if err != nil {
		return err
	}
	preTokenizers, byteLevel, err := newPreTokenizers(f.PreTokenizer)
	if err != nil {
		return err
	}
	var raw, normalized []addedToken
	longest := 0
	w := newWorker()
	for _, token := range f.AddedTokens {
		if token.Content == "" {
			continue
		}
		w.run(normalizers, token.Content)
		longest = max(longest, len(token.Content), len(w.text.bytes))
		if token.Normalized {
			normalized = append(normalized, t.vocabulary.add(token, string(w.text.bytes)))
		} else {
			raw = append(raw, t.vocabulary.add(token, token.Content))
		}
	}
	t.stages = slices.Concat(findAdded(raw), normalizers, findAdded(normalized), preTokenizers)
	if m, ok := t.model.(*bpe); ok && !byteLevel {
		t.stages = append(t.stages, m.wordSplitter()...)
	}
	t.byteLevel = byteLevel
	t.context = minContext + 2*longest
	return nil
}
