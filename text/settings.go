package text

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
)

// modelConfig is config.json.
type modelConfig struct {
	Origin        string   `json:"_name_or_path"`
	Type          string   `json:"model_type"`
	Architectures []string `json:"architectures"`
	IsCausal      *bool    `json:"is_causal"`
	Positions     int      `json:"max_position_embeddings"`
	Vocabulary    int64    `json:"vocab_size"`

	// Where cross-encoders named their activation before version 4 of sentence-transformers, and in it.
	OldActivation string `json:"sbert_ce_default_activation_function"`
	Library       struct {
		Activation string `json:"activation_fn"`
	} `json:"sentence_transformers"`
}

// firstPosition is the position id of a text's first token.
func (c modelConfig) firstPosition() int {
	if slices.Contains([]string{"roberta", "xlm-roberta", "xlm-roberta-xl", "camembert", "mpnet", "longformer"}, c.Type) {
		return 2
	}
	return 0
}

// positions is the most tokens that the model has positions for, or 0 if unknown.
func (c modelConfig) positions() int { return max(c.Positions-c.firstPosition(), 0) }

// tokenizerConfig is tokenizer_config.json.
type tokenizerConfig struct {
	MaxLength      float64 `json:"model_max_length"` // 1e30 stands for none
	TruncationSide string  `json:"truncation_side"`
}

// transformerConfig is sentence_bert_config.json.
type transformerConfig struct {
	MaxLength int  `json:"max_seq_length"`
	LowerCase bool `json:"do_lower_case"`

	// These change how a text becomes tokens, in ways that are not supported.
	Modalities struct {
		Message *struct{} `json:"message"`
	} `json:"modality_config"`
	Processing     map[string]json.RawMessage `json:"processing_kwargs"`
	QueryLength    int                        `json:"query_length"`
	DocumentLength int                        `json:"document_length"`
}

// unsupported names a setting that cannot be followed, or is "".
func (c transformerConfig) unsupported() string {
	switch {
	case c.Modalities.Message != nil:
		return "a chat template (modality_config)"
	case len(c.Processing) > 0:
		return "processing_kwargs"
	case c.QueryLength != 0 || c.DocumentLength != 0:
		return "query_length or document_length"
	}
	return ""
}

// libraryConfig is config_sentence_transformers.json.
type libraryConfig struct {
	Prompts       map[string]string `json:"prompts"`
	DefaultPrompt string            `json:"default_prompt_name"`
	Activation    string            `json:"activation_fn"`
	Dimensions    int               `json:"truncate_dim"`
}

// settings are what a model's files say about its input.
type settings struct {
	model       modelConfig
	tokenizer   tokenizerConfig
	transformer transformerConfig
	library     libraryConfig
	assumptions []string
	fromOrigin  string // the one of those that is no guess
}

func (s *settings) read(ctx context.Context, f files) error {
	if _, err := f.readJSON(ctx, "config.json", &s.model); err != nil {
		return err
	}
	if _, err := f.readJSON(ctx, "tokenizer_config.json", &s.tokenizer); err != nil {
		return err
	}
	return s.readLibrary(ctx, f)
}

// readLibrary takes the settings that sentence-transformers adds to a model.
func (s *settings) readLibrary(ctx context.Context, f files) error {
	if _, err := f.readJSON(ctx, "sentence_bert_config.json", &s.transformer); err != nil {
		return err
	}
	if setting := s.transformer.unsupported(); setting != "" {
		return fmt.Errorf("sentence_bert_config.json of %s asks for %s, which is not supported", f, setting)
	}
	_, err := f.readJSON(ctx, "config_sentence_transformers.json", &s.library)
	return err
}

func (s *settings) assume(format string, args ...any) {
	s.assumptions = append(s.assumptions, fmt.Sprintf(format, args...))
}

const (
	assumedMaxTokens = 512
	noLimit          = 1 << 30
)

// maxTokens returns the length limit, given the user's choice or 0.
func (s *settings) maxTokens(chosen int) (int, error) {
	positions := cmp.Or(s.model.positions(), noLimit)
	if most := max(positions, s.transformer.MaxLength); chosen < 0 || chosen > most {
		return 0, fmt.Errorf("text.Config.MaxTokens is %d; use at most %d, or 0 for the model's own limit", chosen, most)
	}
	limit := positions
	if length := s.tokenizer.MaxLength; length >= 1 && length < float64(limit) {
		limit = int(length)
	}
	limit = cmp.Or(chosen, s.transformer.MaxLength, limit)
	if limit == noLimit {
		s.assume("its files give no length limit, so %d tokens is assumed (Config.MaxTokens sets it)", assumedMaxTokens)
		return assumedMaxTokens, nil
	}
	return limit, nil
}

// prompts returns the default prompt and the named ones.
func (s *settings) prompts(cfg Config) (string, map[string]string, error) {
	named := map[string]string{Query: "", Document: ""}
	for _, given := range []map[string]string{s.library.Prompts, cfg.Prompts} {
		maps.Copy(named, given)
		if alias := cmp.Or(given["passage"], given["corpus"]); given[Document] == "" && alias != "" {
			named[Document] = alias
		}
	}
	prompt, known := named[s.library.DefaultPrompt]
	if !known && s.library.DefaultPrompt != "" && cfg.Prompt == "" {
		return "", nil, fmt.Errorf("the default prompt %q of config_sentence_transformers.json is not among its prompts", s.library.DefaultPrompt)
	}
	return cmp.Or(cfg.Prompt, prompt), named, nil
}
