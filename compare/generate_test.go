package main

import (
	"encoding/json"
	"path/filepath"
	"strings"
	"testing"

	"github.com/ortlane/ortlane/internal/testkit/testmodel"
)

func TestGenerationsHaveTheirCountsWhateverTheEndOfText(t *testing.T) {
	model, everyToken := testmodel.Decoder{Seed: 1, Context: 32, Fused: true}.Model(), make([]int, testmodel.DecoderVocabulary)
	for id := range everyToken {
		everyToken[id] = id
	}
	config, _ := json.Marshal(map[string][]int{"eos_token_id": everyToken})
	model.Files = map[string][]byte{"tokenizer.json": []byte(testmodel.DecoderTokenizer()), "config.json": config}
	var out strings.Builder
	orders := strings.NewReader(`[{"prompt": [5, 80], "tokens": 3}, {"prompt": [7], "tokens": 5}]`)
	if err := serveGenerations(t.Context(), filepath.Dir(model.Write(t)), "default", orders, &out); err != nil {
		t.Fatal(err)
	}
	var answers []generated
	if err := json.Unmarshal([]byte(out.String()), &answers); err != nil || len(answers) != 2 || len(answers[0].IDs) != 3 || len(answers[1].IDs) != 5 {
		t.Errorf("got %s, %v", &out, err)
	}
}

func TestTheFiguresOfGenerations(t *testing.T) {
	ours := []generated{{[]int64{7, endOfText, 9}, 0.5, 2}, {[]int64{7, 8, 9}, 0.25, 1}}
	theirs := []generated{{IDs: []int64{7, 4, 5}}, {IDs: []int64{7, 8, 5}}}
	if tokensPerSecond(ours) != 3 || firstTokenTime(ours, 0.5) != 0.25 || firstTokenTime(ours, 1) != 0.5 || agreeing(theirs, ours) != 1 {
		t.Errorf("got %v tokens a second, a first token at %v, and %d that agree", tokensPerSecond(ours), firstTokenTime(ours, 0.5), agreeing(theirs, ours))
	}
}
