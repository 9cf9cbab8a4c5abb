package text

import (
	"errors"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"pgregory.net/rapid"

	"github.com/ortlane/ortlane/runtime"
)

// chances is the definition: sort, keep the top k, keep the nucleus, and scale to a sum of 1.
func chances(logits []float32, opts GenerateOptions) []float64 {
	var order []int
	for id := range logits {
		order = append(order, id)
	}
	slices.SortStableFunc(order, func(a, b int) int { return int(logits[b] - logits[a]) })
	if opts.TopK > 0 {
		order = order[:min(opts.TopK, len(order))]
	}
	weights, total, kept := make([]float64, len(logits)), 0.0, 0.0
	for _, id := range order {
		total += math.Exp(float64(logits[id]) / opts.Temperature)
	}
	for _, id := range order {
		if opts.TopP == 0 || kept < opts.TopP*total {
			weights[id] = math.Exp(float64(logits[id]) / opts.Temperature)
			kept += weights[id]
		}
	}
	for id := range weights {
		weights[id] /= kept
	}
	return weights
}

func TestSamplingFollowsItsDefinition(t *testing.T) {
	const draws = 20000
	logits := []float32{0, 2, -1, 3, 2, 1, -3, 2, 0, 1, 3}
	for _, opts := range []GenerateOptions{
		{Temperature: 1}, {Temperature: 0.3}, {Temperature: 5, TopK: 1}, {Temperature: 2, TopK: 3}, {Temperature: 2, TopK: 8}, {Temperature: 1, TopK: math.MaxInt},
		{Temperature: 1, TopP: 0.7}, {Temperature: 3, TopP: 0.9}, {Temperature: 1, TopP: 1e-9}, {Temperature: 2, TopK: 4, TopP: 0.7},
	} {
		opts.Seed = 1
		s, counts := newSampler(opts), make([]float64, len(logits))
		for range draws {
			id, err := s.next(logits)
			if err != nil {
				t.Fatal(err)
			}
			counts[id]++
		}
		for id, p := range chances(logits, opts) {
			if math.Abs(counts[id]-p*draws) > 5*math.Sqrt(draws*p*(1-p)) {
				t.Errorf("%+v: token %d came %v times, want about %.0f", opts, id, counts[id], p*draws)
			}
		}
	}
}

func TestOddLogits(t *testing.T) {
	inf, nan := float32(math.Inf(1)), float32(math.NaN())
	for _, opts := range []GenerateOptions{{}, {Temperature: 1e-320}, {Temperature: 1e300, TopK: 2, TopP: 0.5}} {
		for _, logits := range [][]float32{{1, nan}, {nan, 1}, {1, inf}, {-inf, -inf}, {}} {
			if _, err := newSampler(opts).next(logits); !errors.Is(err, runtime.ErrRunFailed) {
				t.Errorf("%v gives %v", logits, err)
			}
		}
		if id, err := newSampler(opts).next([]float32{-inf, -1e30, -inf}); id != 1 || err != nil {
			t.Errorf("%+v: got %d, %v", opts, id, err)
		}
	}
}

func TestStopStringsDoNotDependOnThePieces(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		word := rapid.StringOfN(rapid.RuneFrom([]rune("abéè")), 1, 4, -1)
		stops, pieces := rapid.SliceOfN(word, 0, 3).Draw(t, "stops"), rapid.SliceOfN(word, 0, 8).Draw(t, "pieces")
		whole := strings.Join(pieces, "")
		want := whole
		for end := 0; end <= len(whole) && want == whole; end++ {
			for _, stop := range stops {
				if before, ok := strings.CutSuffix(whole[:end], stop); ok && len(before) < len(want) {
					want = before
				}
			}
		}
		s, got, found := stopStrings{stops: stops}, "", false
		for i := 0; i < len(pieces) && !found; i++ {
			var settled string
			settled, found = s.pass(pieces[i])
			if !utf8.ValidString(settled) {
				t.Fatalf("%q is not whole characters", settled)
			}
			got += settled
		}
		if !found {
			got += s.held
		}
		if got != want || found != (want != whole) {
			t.Fatalf("got %q, %v, want %q", got, found, want)
		}
	})
}

func BenchmarkSampler(b *testing.B) {
	logits, random := make([]float32, 49152), rand.New(rand.NewPCG(1, 2))
	for i := range logits {
		logits[i] = 3 * float32(random.NormFloat64())
	}
	for name, opts := range map[string]GenerateOptions{"greedy": {}, "top-k": {Temperature: 1, TopK: 50}, "top-p": {Temperature: 1, TopP: 0.9}} {
		b.Run(name, func(b *testing.B) {
			for s := newSampler(opts); b.Loop(); {
				if _, err := s.next(logits); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
