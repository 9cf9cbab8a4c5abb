package text_test

import (
	"context"
	"errors"
	"math"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"golang.org/x/sync/errgroup"
	"pgregory.net/rapid"

	"github.com/ortlane/ortlane/runtime"
	"github.com/ortlane/ortlane/text"
)

func TestEveryCallerGetsItsOwnVectors(t *testing.T) {
	e := toyEmbedder(t, text.Config{}, sentenceFiles(meanPooling, "Normalize"))
	sentences := rapid.SliceOfN(rapid.SliceOfN(rapid.SampledFrom(strings.Fields("a b c d e f zz")), 0, 9), 0, 30)
	rapid.Check(t, func(rt *rapid.T) {
		var callers errgroup.Group
		for _, own := range rapid.SliceOfN(sentences, 1, 4).Draw(rt, "callers") {
			callers.Go(func() error {
				var texts []string
				for _, words := range own {
					texts = append(texts, strings.Join(words, " "))
				}
				vectors, err := e.Embed(t.Context(), texts...)
				for i := 0; i < len(own) && err == nil; i++ {
					err = near(vectors[i], unit(mean(idsOf(strings.Join(own[i][:min(len(own[i]), 6)], " ")))))
				}
				return err
			})
		}
		if err := callers.Wait(); err != nil {
			rt.Fatal(err)
		}
	})
	if stats := e.Model().Stats(); stats.Reason != "" || stats.MeanBatch() <= 1 {
		t.Errorf("the mean batch is %v: %s", stats.MeanBatch(), stats.Reason)
	}
}

func TestPoolings(t *testing.T) {
	// The prompt "f" and [CLS] are two tokens.
	all := idsOf("f a c b")
	for include, first := range map[string]int{"true": 0, "false": 2} {
		ids := all[first:]
		most, weights := tokenVector(ids[0]), 0.0
		for position, id := range ids {
			weights += float64(first + position + 1)
			for i := range most {
				most[i] = max(most[i], element(id, i))
			}
		}
		for config, want := range map[string][]float64{
			`"pooling_mode_cls_token": true, "pooling_mode_mean_tokens": false`: tokenVector(ids[0]),
			`"pooling_mode_lasttoken": true, "pooling_mode_max_tokens": true`:   slices.Concat(most, tokenVector(sep)),
			`"pooling_mode": ["lasttoken", "mean"]`:                             slices.Concat(tokenVector(sep), mean(ids)),
			`"pooling_mode": "mean_sqrt_len_tokens"`:                            weightedSum(ids, func(int) float64 { return 1 / math.Sqrt(float64(len(ids))) }),
			`"pooling_mode_weightedmean_tokens": true`:                          weightedSum(ids, func(p int) float64 { return float64(first+p+1) / weights }),
		} {
			e := toyEmbedder(t, text.Config{Prompt: "f "}, sentenceFiles(`{"include_prompt": `+include+", "+config+"}"))
			if err := near(embed(t, e, text.EmbedOptions{}, "a c b").Vector, want); err != nil || e.Dimensions() != len(want) {
				t.Errorf("%s, include_prompt %s: %d dimensions, %v", config, include, e.Dimensions(), err)
			}
		}
	}
}

func TestOptions(t *testing.T) {
	e := toyEmbedder(t, text.Config{Prompts: map[string]string{"mine": "e "}}, sentenceFiles(meanPooling, "Normalize"), contents{
		"config_sentence_transformers.json": `{"prompts": {"query": "b ", "passage": "c ", "other": "d "}, "default_prompt_name": "other"}`,
		"sentence_bert_config.json":         "\uFEFF" + `{"max_seq_length": 5, "do_lower_case": true}`,
	})
	for _, c := range []struct {
		opts       text.EmbedOptions
		text, seen string
		truncated  bool
	}{
		{text.EmbedOptions{}, "A", "d a", false},
		{text.EmbedOptions{PromptName: text.Query}, "a", "b a", false},
		{text.EmbedOptions{PromptName: text.Document}, "a", "c a", false},
		{text.EmbedOptions{PromptName: "mine"}, "", "e", false},
		{text.EmbedOptions{Truncation: text.TruncateNever}, "a b", "d a b", false},
		{text.EmbedOptions{}, "a b c", "d a b", true},
		{text.EmbedOptions{Truncation: text.TruncateStart}, "a b c e", "b c e", true},
	} {
		got, ids := embed(t, e, c.opts, c.text), idsOf(c.seen)
		if err := near(got.Vector, unit(mean(ids))); err != nil || got.Tokens != len(ids) || got.Truncated != c.truncated {
			t.Errorf("%+v: got %+v; %v", c, got, err)
		}
	}
	check(t, embed(t, e, text.EmbedOptions{Normalization: text.NormalizeOff}, "a").Vector, mean(idsOf("d a")))
	check(t, embed(t, e, text.EmbedOptions{Dimensions: 2}, "a").Vector, unit(mean(idsOf("d a"))[:2]))

	for _, opts := range []text.EmbedOptions{{PromptName: "absent"}, {Dimensions: width + 1}, {Dimensions: -1}, {Truncation: 9}, {Normalization: 9}} {
		if _, err := e.EmbedWith(t.Context(), opts, text.Input{}); !errors.Is(err, runtime.ErrInvalidInput) {
			t.Errorf("%+v: %v", opts, err)
		}
	}
	_, err := e.EmbedWith(t.Context(), text.EmbedOptions{Truncation: text.TruncateNever}, text.Input{Text: "a"}, text.Input{Text: "a b c"})
	if !errors.Is(err, text.ErrTooLong) || !errors.Is(err, runtime.ErrInvalidInput) || !strings.HasPrefix(err.Error(), "text 1: ") {
		t.Errorf("a long text: %v", err)
	}
}

func TestIDs(t *testing.T) {
	e := toyEmbedder(t, text.Config{MaxTokens: 4, Prompt: "f "}, sentenceFiles(meanPooling))
	long := idsOf("a b c d")
	for truncation, want := range map[text.Truncation][]int64{text.TruncateEnd: idsOf("a b"), text.TruncateStart: idsOf("c d")} {
		got := must(e.EmbedWith(t.Context(), text.EmbedOptions{Truncation: truncation}, text.Input{IDs: long}, text.Input{IDs: []int64{7, 7}}))(t)
		check(t, got[0].Vector, mean(want))
		check(t, got[1].Vector, tokenVector(7))
		if !got[0].Truncated || got[1].Truncated || !slices.Equal(long, idsOf("a b c d")) {
			t.Errorf("got %+v", got)
		}
	}
	for _, ids := range [][]int64{{}, {-1}, {vocabulary}, long} {
		if _, err := e.EmbedWith(t.Context(), text.EmbedOptions{Truncation: text.TruncateNever}, text.Input{IDs: ids}); !errors.Is(err, runtime.ErrInvalidInput) {
			t.Errorf("%v: %v", ids, err)
		}
	}
}

func TestEmbedLogsTruncationOnce(t *testing.T) {
	rt, log := open(t)
	e := must(text.NewEmbedder(t.Context(), rt, folder(t, toyEncoder(), sentenceFiles(meanPooling)), text.Config{}))(t)
	must(e.Embed(t.Context(), "a b c d e f"))(t)
	if log.Len() > 0 {
		t.Errorf("logged %s", log)
	}
	must(e.Embed(t.Context(), "a b c d e f a", strings.Repeat("a ", 1<<20)))(t)
	if strings.Count(log.String(), "was cut") != 1 {
		t.Errorf("logged %q", log)
	}
	_, err := e.Embed(t.Context(), "a")
	if err = errors.Join(err, e.Close()); err != nil {
		t.Fatal(err)
	}
	if _, err := e.Embed(t.Context(), "a", "b"); !errors.Is(err, runtime.ErrClosed) {
		t.Errorf("after Close: %v", err)
	}
}

func TestStreamKeepsOrderAndReadsBoundedlyAhead(t *testing.T) {
	e := toyEmbedder(t, text.Config{}, sentenceFiles(meanPooling))
	errBadRow := errors.New("bad row")
	for padding, ahead := range map[int]int64{0: 512, 4 << 20: 4} {
		key := strings.Repeat("k", padding)
		words := func(i int64) string { return "a b c d e f"[:2*(i%6)+1] }
		var read atomic.Int64
		endless := func(yield func(text.Input, error) bool) {
			for i := int64(0); ; i++ {
				var err error
				if i == 7 {
					err = errBadRow
				}
				read.Add(1)
				if !yield(text.Input{Text: words(i), Key: key}, err) {
					return
				}
			}
		}
		var i int64
		for got, err := range e.Stream(t.Context(), text.EmbedOptions{}, endless) {
			if i != 7 {
				err = errors.Join(err, near(got.Vector, mean(idsOf(words(i)))))
			}
			if (i == 7) != errors.Is(err, errBadRow) || i != 7 && err != nil || got.Input.Text != words(i) || len(got.Input.Key) != padding {
				t.Fatalf("result %d is for %q: %v", i, got.Input.Text, err)
			}
			i++
			if read.Load() > i+ahead+1 {
				t.Fatalf("%d texts were read for %d results", read.Load(), i)
			}
			if i == 2000 {
				break
			}
		}
	}
}

func TestStreamAnswersWhileItsInputWaitsAndEndsWithItsContext(t *testing.T) {
	e := toyEmbedder(t, text.Config{}, sentenceFiles(meanPooling))
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	var errs []error
	for _, err := range e.Stream(ctx, text.EmbedOptions{}, func(yield func(text.Input, error) bool) {
		yield(text.Input{Text: "a"}, nil)
		<-ctx.Done()
	}) {
		errs = append(errs, err)
		cancel()
	}
	if !slices.Equal(errs, []error{nil, context.Canceled}) {
		t.Errorf("got %v", errs)
	}
	if got, err := e.Embed(ctx, "a", "b"); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v, %v", got, err)
	}
}
