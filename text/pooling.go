package text

import (
	"encoding/json"
	"math"
)

// Pooling is a way to make one vector of the vectors of a text's tokens. The values are the
// names that sentence-transformers uses.
type Pooling string

// The poolings.
const (
	PoolCLS          Pooling = "cls" // the first token
	PoolMax          Pooling = "max"
	PoolMean         Pooling = "mean"
	PoolMeanSqrtLen  Pooling = "mean_sqrt_len_tokens" // the sum, divided by the root of the number of tokens
	PoolWeightedMean Pooling = "weightedmean"         // token n has weight n
	PoolLastToken    Pooling = "lasttoken"
)

// poolings is in the order in which a model's old-style flags are joined.
var poolings = []Pooling{PoolCLS, PoolMax, PoolMean, PoolMeanSqrtLen, PoolWeightedMean, PoolLastToken}

// pool writes to out, which is zero, the pooling of the tokens' vectors from the first-th on.
func (p Pooling) pool(out, tokens []float32, first int) {
	width := len(out)
	count := len(tokens) / width
	switch p {
	case PoolCLS:
		copy(out, tokens[first*width:])
	case PoolLastToken:
		copy(out, tokens[(count-1)*width:])
	case PoolMax:
		copy(out, tokens[first*width:])
		for token := first + 1; token < count; token++ {
			for i, v := range tokens[token*width:][:width] {
				out[i] = max(out[i], v)
			}
		}
	default:
		var total float64
		for token := first; token < count; token++ {
			weight := float32(1)
			if p == PoolWeightedMean {
				weight = float32(token + 1)
			}
			total += float64(weight)
			for i, v := range tokens[token*width:][:width] {
				out[i] += weight * v
			}
		}
		if p == PoolMeanSqrtLen {
			total = math.Sqrt(total)
		}
		divide(out, total)
	}
}

// normalize scales v to length 1, unless it is zero, and returns it.
func normalize(v []float32) []float32 {
	var square float64
	for _, x := range v {
		square += float64(x) * float64(x)
	}
	divide(v, max(math.Sqrt(square), 1e-12))
	return v
}

func divide(v []float32, by float64) {
	for i := range v {
		v[i] /= float32(by)
	}
}

// poolingConfig is the config.json of a Pooling module.
type poolingConfig struct {
	Modes         poolingList `json:"pooling_mode"`
	IncludePrompt *bool       `json:"include_prompt"`

	CLS          bool `json:"pooling_mode_cls_token"`
	Max          bool `json:"pooling_mode_max_tokens"`
	Mean         bool `json:"pooling_mode_mean_tokens"`
	MeanSqrtLen  bool `json:"pooling_mode_mean_sqrt_len_tokens"`
	WeightedMean bool `json:"pooling_mode_weightedmean_tokens"`
	LastToken    bool `json:"pooling_mode_lasttoken"`
}

func (c poolingConfig) modes() (modes []Pooling) {
	if len(c.Modes) > 0 {
		return c.Modes
	}
	for i, set := range []bool{c.CLS, c.Max, c.Mean, c.MeanSqrtLen, c.WeightedMean, c.LastToken} {
		if set {
			modes = append(modes, poolings[i])
		}
	}
	if modes == nil {
		return []Pooling{PoolMean}
	}
	return modes
}

// poolingList is a name, or a list of names.
type poolingList []Pooling

func (l *poolingList) UnmarshalJSON(data []byte) error {
	if data[0] == '"' {
		*l = poolingList{""}
		return json.Unmarshal(data, &(*l)[0])
	}
	return json.Unmarshal(data, (*[]Pooling)(l))
}
