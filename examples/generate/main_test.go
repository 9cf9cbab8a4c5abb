package main

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/ortlane/ortlane/internal/testkit/orttest"
	"github.com/ortlane/ortlane/internal/testkit/testmodel"
	"github.com/ortlane/ortlane/runtime/tensor"
	"github.com/ortlane/ortlane/text"
)

func TestMain(m *testing.M) { orttest.Main(m) }

func TestRun(t *testing.T) {
	decoder := testmodel.Decoder{Seed: 1, Context: 32, Fused: true}
	model := decoder.Model()
	model.Files = map[string][]byte{"tokenizer.json": []byte(testmodel.DecoderTokenizer())}
	path := model.Write(t)
	outputs, err := orttest.Plain(t, path).Run(decoder.Prompt([]int64{7})...)
	if err != nil {
		t.Fatal(err)
	}
	logits, _ := tensor.Data[float32](outputs.Get("logits"))
	want := fmt.Sprintf("w7 w%d ", slices.Index(logits, slices.Max(logits)))

	var out strings.Builder
	err = run(t.Context(), filepath.Dir(path), "w7", text.GenerateOptions{MaxTokens: 3}, &out)
	if err != nil || !strings.HasPrefix(out.String(), want) || len(strings.Fields(out.String())) != 4 {
		t.Errorf("got %q, %v; want four words, from %q", &out, err, want)
	}
}
