//go:build reference

package text_test

import (
	"encoding/json"
	"math"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/ortlane/ortlane/text"
)

// referenceCase has a Query and a Score, or a Prompt and a Vector.
type referenceCase struct {
	Text, Query, Prompt string
	Vector              []float64
	Score               float64
}

// TestReference compares with the answers that testdata/reference.py recorded.
func TestReference(t *testing.T) {
	paths := must(filepath.Glob(filepath.Join(os.Getenv("ORTLANE_TEXT_MODELS"), "*", "reference.json")))(t)
	if len(paths) == 0 {
		t.Fatal("ORTLANE_TEXT_MODELS must name a folder that testdata/reference.py has filled")
	}
	for _, path := range paths {
		dir := filepath.Dir(path)
		t.Run(filepath.Base(dir), func(t *testing.T) {
			var cases []referenceCase
			if err := json.Unmarshal(must(os.ReadFile(path))(t), &cases); err != nil {
				t.Fatal(err)
			}
			rt, log := open(t)
			var difference func(referenceCase) (float64, error)
			if cases[0].Vector == nil {
				difference = scoreDifference(t, must(text.NewReranker(t.Context(), rt, dir, text.Config{}))(t))
			} else {
				difference = vectorDifference(t, must(text.NewEmbedder(t.Context(), rt, dir, text.Config{}))(t))
			}
			differences := make([]float64, len(cases))
			var callers errgroup.Group
			for i, c := range cases {
				callers.Go(func() (err error) {
					differences[i], err = difference(c)
					return err
				})
			}
			if err := callers.Wait(); err != nil {
				t.Fatal(err)
			}
			worst := 0.0
			for i, d := range differences {
				worst = max(worst, d)
				if !(d <= 1e-3) {
					t.Errorf("%.20q, %.60q differs by %g", cases[i].Query+cases[i].Prompt, cases[i].Text, d)
				}
			}
			stats := rt.Models()[0].Stats()
			t.Logf("%d cases, worst difference %.2g, mean batch %.1f, padding %.1f%%", len(cases), worst, stats.MeanBatch(), 100*stats.PaddingShare())
			if log.Len() > 0 {
				t.Errorf("it logged %s", log)
			}
		})
	}
}

func scoreDifference(t *testing.T, r *text.Reranker) func(referenceCase) (float64, error) {
	return func(c referenceCase) (float64, error) {
		got, err := r.RerankWith(t.Context(), text.RerankOptions{}, c.Query, c.Text)
		if err != nil {
			return 0, err
		}
		return math.Abs(float64(got[0].Value) - c.Score), nil
	}
}

// vectorDifference is relative to the vector's length. Within 1e-3, the cosine is above 0.999999.
func vectorDifference(t *testing.T, e *text.Embedder) func(referenceCase) (float64, error) {
	return func(c referenceCase) (float64, error) {
		got, err := e.EmbedWith(t.Context(), text.EmbedOptions{PromptName: c.Prompt}, text.Input{Text: c.Text})
		if err != nil || len(got[0].Vector) != len(c.Vector) {
			return math.Inf(1), err
		}
		var distance, length float64
		for i, want := range c.Vector {
			distance, length = math.Hypot(distance, float64(got[0].Vector[i])-want), math.Hypot(length, want)
		}
		return distance / length, nil
	}
}
