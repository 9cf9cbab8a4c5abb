package text_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/ortlane/ortlane/internal/testkit/orttest"
	"github.com/ortlane/ortlane/internal/testkit/testmodel"
	"github.com/ortlane/ortlane/runtime"
	"github.com/ortlane/ortlane/runtime/tensor"
	"github.com/ortlane/ortlane/text"
)

var toyDecoder = testmodel.Decoder{Seed: 1, Context: 300, Fused: true}

func toyGenerator(t *testing.T, m testmodel.Model, cfg text.Config, files contents) *text.Generator {
	t.Helper()
	rt, _ := open(t)
	return must(text.NewGenerator(t.Context(), rt, folder(t, m, contents{"tokenizer.json": testmodel.DecoderTokenizer()}, files), cfg))(t)
}

// spell is the text of ids that follow others.
func spell(ids ...int64) (words string) {
	for _, id := range ids {
		words += fmt.Sprint(" w", id)
	}
	return words
}

// plainGreedy runs the whole text for each token, with no cache.
func plainGreedy(t *testing.T, d testmodel.Decoder, count int, prompt ...int64) []int64 {
	plain, ids := orttest.Plain(t, d.Model().Write(t)), slices.Clone(prompt)
	for range count {
		logits := must(tensor.Data[float32](must(plain.Run(d.Prompt(ids)...))(t).Get("logits")))(t)
		logits = logits[len(logits)-testmodel.DecoderVocabulary:]
		ids = append(ids, int64(slices.Index(logits, slices.Max(logits))))
	}
	return ids[len(prompt):]
}

func TestGreedyGenerationsMatchPlainORT(t *testing.T) {
	for _, fused := range []bool{true, false} {
		d := testmodel.Decoder{Seed: 1, Context: 64, Fused: fused}
		g := toyGenerator(t, d.Model(), text.Config{}, nil)
		var callers sync.WaitGroup
		for n := range 6 {
			prompt := []int64{5, 80, 13, 400, 21, 34}[n:]
			want := plainGreedy(t, d, 6+n, prompt...)
			callers.Go(func() {
				got := ""
				for piece, err := range g.Generate(t.Context(), spell(prompt...), text.GenerateOptions{MaxTokens: len(want)}) {
					if err != nil {
						t.Error(err)
					}
					got += piece
				}
				if got != spell(want...) {
					t.Errorf("fused %v: got %q, want %v", fused, got, want)
				}
			})
		}
		callers.Wait()
	}
}

func TestHowGenerationsEnd(t *testing.T) {
	ids := plainGreedy(t, toyDecoder, 5, 5, 80)
	if len(slices.Compact(slices.Sorted(slices.Values(ids[:4])))) < 4 {
		t.Fatalf("the cases need distinct tokens, not %v", ids)
	}
	eos := func(ids any) string { return fmt.Sprintf(`{"eos_token_id": %v}`, ids) }
	special := strings.Replace(testmodel.DecoderTokenizer(), "{", fmt.Sprintf(`{"added_tokens": [{"id": %d, "content": "w%[1]d", "special": true}],`, ids[2]), 1)
	for name, c := range map[string]struct {
		files  contents
		cfg    text.Config
		opts   text.GenerateOptions
		tokens int
		text   string
		finish text.Finish
	}{
		"one id":           {files: contents{"config.json": eos(ids[2]), "generation_config.json": eos("null")}, tokens: 3, text: spell(ids[:2]...), finish: text.FinishStopToken},
		"a list":           {files: contents{"config.json": eos(ids[0]), "generation_config.json": eos(fmt.Sprint("[598,", ids[3], "]"))}, tokens: 4, text: spell(ids[:3]...), finish: text.FinishStopToken},
		"genai":            {files: contents{"genai_config.json": `{"model": ` + eos(ids[0]) + "}"}, tokens: 1, finish: text.FinishStopToken},
		"no stop tokens":   {files: contents{"config.json": eos(ids[0])}, opts: text.GenerateOptions{MaxTokens: 2, StopTokens: []int64{}}, tokens: 2, text: spell(ids[:2]...), finish: text.FinishMaxTokens},
		"across tokens":    {opts: text.GenerateOptions{Stop: []string{spell(ids[2:4]...)[2:] + " "}}, tokens: 5, text: spell(ids[:2]...) + " w", finish: text.FinishStopString},
		"never completed":  {opts: text.GenerateOptions{MaxTokens: 3, Stop: []string{spell(ids[1:4]...)}}, tokens: 3, text: spell(ids[:3]...), finish: text.FinishMaxTokens},
		"a special string": {files: contents{"tokenizer.json": special}, opts: text.GenerateOptions{Stop: []string{spell(ids[2])[1:]}}, tokens: 3, text: spell(ids[:2]...), finish: text.FinishStopToken},
		"n_positions":      {files: contents{"config.json": `{"n_positions": 5}`}, tokens: 4, text: spell(ids[:4]...), finish: text.FinishContextLength},
		"Config.MaxTokens": {files: contents{"config.json": `{"max_position_embeddings": 5}`}, cfg: text.Config{MaxTokens: 2}, tokens: 1, text: spell(ids[0]), finish: text.FinishContextLength},
	} {
		got, err := toyGenerator(t, toyDecoder.Model(), c.cfg, c.files).Complete(t.Context(), "w5 w80", c.opts)
		if err != nil || got.Text != c.text || got.Finish != c.finish || got.PromptTokens != 2 || !slices.Equal(got.IDs, ids[:c.tokens]) {
			t.Errorf("%s: got %+v, %v; want %q of %v, by %s", name, got, err, c.text, ids[:c.tokens], c.finish)
		}
	}
}

func TestSeedsDefaultsAndTheEmptyPrompt(t *testing.T) {
	g := toyGenerator(t, toyDecoder.Model(), text.Config{}, contents{"config.json": `{"bos_token_id": 9}`})
	draw := func(seed uint64) string {
		opts := text.GenerateOptions{MaxTokens: 20, Temperature: 3, Seed: seed, StopTokens: []int64{testmodel.DecoderVocabulary - 1}}
		return must(g.Complete(t.Context(), "w5", opts))(t).Text
	}
	if first, unseeded := draw(1), draw(0); first != draw(1) || first == draw(2) || unseeded == draw(0) {
		t.Error("a seed, and only a seed, must repeat a generation")
	}
	got := must(g.Complete(t.Context(), "", text.GenerateOptions{}))(t)
	if len(got.IDs) != text.DefaultMaxTokens || !slices.Equal(got.IDs[:4], plainGreedy(t, toyDecoder, 4, 9)) {
		t.Errorf("got %+v", got)
	}
}

func TestFloat16Logits(t *testing.T) {
	m := toyDecoder.Model()
	m.Nodes[len(m.Nodes)-1].Outputs, m.Outputs[0].Type = []string{"wide"}, tensor.Float16
	m.Nodes = append(m.Nodes, testmodel.Op("Cast", "wide", "logits", testmodel.Int("to", int(tensor.Float16))))
	got := must(toyGenerator(t, m, text.Config{}, nil).Complete(t.Context(), "w5 w80", text.GenerateOptions{MaxTokens: 4}))(t)
	if want := plainGreedy(t, toyDecoder, 4, 5, 80); !slices.Equal(got.IDs, want) {
		t.Errorf("got %v, want %v", got.IDs, want)
	}
}

// With one place and no waiting, a generation that left its sequence open would fail the next.
func TestEveryWayOutClosesTheSequence(t *testing.T) {
	g := toyGenerator(t, toyDecoder.Model(), text.Config{MaxTokens: 8, Model: runtime.ModelConfig{MaxSequences: 1, RejectWhenFull: true}}, nil)
	for _, err := range g.Generate(t.Context(), "w5", text.GenerateOptions{}) {
		if err != nil {
			t.Fatal(err)
		}
		break
	}
	expect := func(ctx context.Context, prompt string, opts text.GenerateOptions, want error, each func()) {
		t.Helper()
		var last error
		for _, last = range g.Generate(ctx, prompt, opts) {
			each()
		}
		if !errors.Is(last, want) {
			t.Errorf("%q, %+v: got %v, want %v", prompt, opts, last, want)
		}
	}
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	expect(ctx, "w5", text.GenerateOptions{}, context.Canceled, cancel)
	for prompt, want := range map[string]error{"w599": runtime.ErrRunFailed, "": runtime.ErrInvalidInput, strings.Repeat("w5 ", 9): runtime.ErrTooLarge} {
		expect(t.Context(), prompt, text.GenerateOptions{}, want, func() {})
	}
	for _, opts := range []text.GenerateOptions{{MaxTokens: -1}, {TopK: -1}, {TopP: 90}, {Temperature: math.NaN()}, {Stop: []string{""}}} {
		expect(t.Context(), "w5", opts, runtime.ErrInvalidInput, func() {})
	}
	for _, prompt := range [][]int64{nil, {-2}, {testmodel.DecoderVocabulary}} {
		for token, err := range g.Tokens(t.Context(), prompt, text.GenerateOptions{}) {
			if err == nil {
				t.Errorf("%v gives %+v", prompt, token)
			}
		}
	}
	expect(t.Context(), "w5", text.GenerateOptions{}, nil, func() {})
	expect(t.Context(), "w5", text.GenerateOptions{}, runtime.ErrClosed, func() { _ = g.Close() })
}

func TestAModelThatIsNoDecoder(t *testing.T) {
	rt, _ := open(t)
	_, err := text.NewGenerator(t.Context(), rt, folder(t, toyEncoder()), text.Config{})
	if !strings.Contains(fmt.Sprint(err), "text-generation-with-past") || !strings.Contains(fmt.Sprint(err), "past_key_values") || len(rt.Models()) > 0 {
		t.Errorf("got %v, and %d models", err, len(rt.Models()))
	}
}
