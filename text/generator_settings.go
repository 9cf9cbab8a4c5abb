package text

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"math"
	"slices"
	"unicode/utf8"
)

// DefaultMaxTokens is the most tokens that a generation adds, unless [GenerateOptions] say otherwise.
const DefaultMaxTokens = 256

// GenerateOptions are the choices of one generation. The zero value takes the likeliest token at
// each step, whatever sampling the model's files suggest.
type GenerateOptions struct {
	// MaxTokens is the most tokens to add. 0 means [DefaultMaxTokens]. A generation also ends when the context is full.
	MaxTokens int

	// Temperature, if above 0, draws each token at random, from the logits divided by it.
	// At 0, TopK, TopP and Seed have no effect.
	Temperature float64
	// TopK, if above 0, draws only among so many of the likeliest tokens.
	TopK int
	// TopP, if above 0, then draws only among the fewest likeliest tokens that hold this share of the probability.
	TopP float64
	// Seed makes the draws repeatable. 0 takes a new seed for each generation. Sharing a run can change
	// the logits by rounding, and so on rare occasions a token.
	Seed uint64

	// StopTokens end a generation, and their text is left out. nil means the model's own,
	// and an empty slice means none.
	StopTokens []int64
	// Stop ends a generation before the first of these strings. Text that may become one is held back until that is known.
	Stop []string
}

func (o GenerateOptions) validate() error {
	switch {
	case o.MaxTokens < 0 || o.TopK < 0:
		return fmt.Errorf("MaxTokens is %d and TopK is %d; neither may be negative", o.MaxTokens, o.TopK)
	case !(o.Temperature >= 0) || math.IsInf(o.Temperature, 1):
		return fmt.Errorf("a Temperature of %v is not possible; use 0 for the likeliest token, or a number such as 0.7", o.Temperature)
	case !(o.TopP >= 0 && o.TopP <= 1):
		return fmt.Errorf("TopP is %v; use a share from 0 to 1", o.TopP)
	}
	if i := slices.IndexFunc(o.Stop, func(s string) bool { return s == "" || !utf8.ValidString(s) }); i >= 0 {
		return fmt.Errorf("the stop string %.80q is empty or not UTF-8; leave it out", o.Stop[i])
	}
	return nil
}

// tokenIDs is one id in JSON, or a list of them.
type tokenIDs []int64

func (ids *tokenIDs) UnmarshalJSON(data []byte) error {
	if !bytes.HasPrefix(data, []byte("[")) && string(data) != "null" {
		data = slices.Concat([]byte("["), data, []byte("]"))
	}
	return json.Unmarshal(data, (*[]int64)(ids))
}

// generationFile is generation_config.json, config.json, or the "model" of genai_config.json.
type generationFile struct {
	Start tokenIDs `json:"bos_token_id"`
	Stop  tokenIDs `json:"eos_token_id"`

	ContextLength int `json:"context_length"`
	Positions     int `json:"max_position_embeddings"`
	GPT2Positions int `json:"n_positions"`
}

// generationSettings are what a model's files say about generating.
type generationSettings struct {
	startTokens, stopTokens []int64
	contextLength           int
}

// readGenerationSettings takes each setting from the first file that has it.
func readGenerationSettings(ctx context.Context, f files) (s generationSettings, _ error) {
	var generation, model generationFile
	var genai struct {
		Model generationFile `json:"model"`
	}
	for name, content := range map[string]any{"generation_config.json": &generation, "genai_config.json": &genai, "config.json": &model} {
		if _, err := f.readJSON(ctx, name, content); err != nil {
			return s, err
		}
	}
	for _, file := range []generationFile{generation, genai.Model, model} {
		if len(s.startTokens) == 0 {
			s.startTokens = file.Start
		}
		if len(s.stopTokens) == 0 {
			s.stopTokens = file.Stop
		}
		s.contextLength = cmp.Or(s.contextLength, max(cmp.Or(file.ContextLength, file.Positions, file.GPT2Positions), 0))
	}
	return s, nil
}
