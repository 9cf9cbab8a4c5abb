package text

import (
	"cmp"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/ortlane/ortlane/runtime"
)

// sampler chooses one generation's tokens. The next shared run waits for it, so it never sorts the vocabulary.
type sampler struct {
	temperature, topP float64
	topK              int
	random            *rand.Rand
	candidates        []candidate // kept for its memory
}

// candidate is a token with its logit at first, and then with its weight.
type candidate struct {
	id    int32
	value float32
}

// byRank puts the likelier first, and of equals the lower id.
func byRank(a, b candidate) int {
	return cmp.Or(cmp.Compare(b.value, a.value), cmp.Compare(a.id, b.id))
}

func newSampler(opts GenerateOptions) *sampler {
	return &sampler{
		temperature: opts.Temperature, topP: cmp.Or(opts.TopP, 1), topK: opts.TopK,
		random: rand.New(rand.NewPCG(cmp.Or(opts.Seed, rand.Uint64()), 0)),
	}
}

var errLogits = fmt.Errorf("%w: the model's logits are NaN or infinite; if it is in float16, try a float32 export", runtime.ErrRunFailed)

func (s *sampler) next(logits []float32) (int64, error) {
	best, most := 0, float32(math.Inf(-1))
	for id, logit := range logits {
		if logit <= most {
			continue
		}
		if math.IsNaN(float64(logit)) {
			return 0, errLogits
		}
		best, most = id, logit
	}
	switch {
	case math.IsInf(float64(most), 0):
		return 0, errLogits
	case s.temperature == 0:
		return int64(best), nil
	}
	candidates, total := s.likeliest(logits), 0.0
	for i, c := range candidates {
		candidates[i].value = float32(math.Exp(float64(c.value-most) / s.temperature))
		total += float64(candidates[i].value)
	}
	return int64(s.drawFromNucleus(candidates, total)), nil
}

// likeliest returns the topK tokens, or all, in the order of their ids.
func (s *sampler) likeliest(logits []float32) []candidate {
	k := min(cmp.Or(s.topK, len(logits)), len(logits))
	kept, floor := slices.Grow(s.candidates[:0], min(2*k, len(logits))), float32(math.Inf(-1))
	s.candidates = kept
	for id, logit := range logits {
		if logit > floor {
			kept = append(kept, candidate{int32(id), logit})
		}
		if len(kept) == 2*k || len(kept) > k && id == len(logits)-1 {
			slices.SortFunc(kept, byRank)
			kept, floor = kept[:k], kept[k-1].value
		}
	}
	if k < len(logits) { // In this order, rounding that swaps two ranks does not change a seed's draw.
		slices.SortFunc(kept, func(a, b candidate) int { return cmp.Compare(a.id, b.id) })
	}
	return kept
}

// drawFromNucleus draws a token, and keeps it if those that outrank it hold less than topP of the
// weight. Otherwise the whole nucleus is among them, and it draws again from those alone.
func (s *sampler) drawFromNucleus(candidates []candidate, total float64) int32 {
	for enough := s.topP * total; ; {
		drawn := s.draw(candidates, total)
		if s.topP == 1 {
			return drawn.id
		}
		above := candidates[:0]
		total = 0
		for _, c := range candidates {
			if c.value > drawn.value || c.value == drawn.value && c.id < drawn.id {
				above, total = append(above, c), total+float64(c.value)
			}
		}
		if total < enough {
			return drawn.id
		}
		candidates = above
	}
}

// draw picks a candidate in proportion to its weight. total is their sum, added up in their order.
func (s *sampler) draw(candidates []candidate, total float64) (drawn candidate) {
	point, sum := s.random.Float64()*total, 0.0
	for _, drawn = range candidates {
		sum += float64(drawn.value)
		if sum > point {
			break
		}
	}
	return drawn
}
