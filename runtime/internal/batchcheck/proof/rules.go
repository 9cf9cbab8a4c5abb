package proof

import (
	"strings"
	"sync"
)

// rule says what an operator makes of the descriptions of its inputs.
type rule struct {
	apply func(*call)
	// varying has the inputs whose rows and padding apply accounts for. Others may have none.
	varying inputSet
	// containers is set if apply accounts for inputs that are not plain tensors.
	containers bool
	// strict is set if equal inputs do not promise equal outputs.
	strict bool
}

// inputSet has bit i set for input i; the top bit stands for all from there on.
type inputSet uint64

const (
	none   inputSet = 0
	first  inputSet = 1 << 0
	second inputSet = 1 << 1
	third  inputSet = 1 << 2
	all             = ^none
)

func (s inputSet) has(i int) bool { return s>>min(i, 63)&1 != 0 }

// family maps lists of operators, separated by spaces, to their rule. A name may
// begin with a key of domains and a colon.
type family map[string]rule

type operator struct{ domain, name string }

var domains = map[string]string{"ml": "ai.onnx.ml", "ms": "com.microsoft", "nchwc": "com.microsoft.nchwc"}

var (
	ruleTable     map[operator]rule
	ruleTableOnce sync.Once
)

// rules is no package variable since the rules for subgraphs lead back to it.
func rules() map[operator]rule {
	ruleTableOnce.Do(func() {
		ruleTable = map[operator]rule{}
		for _, f := range []family{
			elementwiseRules(), sourceRules(), reshapeRules(), sliceRules(), gatherRules(), reduceRules(), productRules(),
			normRules(), spatialRules(), blockedRules(), recurrentRules(), attentionRules(), quantizedRules(), classicalRules(),
			containerRules(), selectionRules(), controlRules(), refusedRules(),
		} {
			for names, r := range f {
				for _, name := range strings.Fields(names) {
					op := operator{name: name}
					if prefix, rest, found := strings.Cut(name, ":"); found {
						op = operator{domains[prefix], rest}
					}
					ruleTable[op] = r
				}
			}
		}
	})
	return ruleTable
}

// refusedRules are for operators that are known, so that the reason can be precise,
// and so that those which are not random may work on constants and shared inputs.
func refusedRules() family {
	refused := func(why, cure string) func(*call) { return func(c *call) { c.refuse(why, cure) } }
	return family{
		"RandomNormal RandomNormalLike RandomUniform RandomUniformLike Multinomial Bernoulli": {
			apply:   refused("draws random numbers, which rows would share or shift", "pass them in as an input"),
			varying: all, containers: true, strict: true,
		},
		"DynamicQuantizeLinear ms:DynamicQuantizeMatMul ms:DynamicQuantizeLSTM ms:QAttention": {
			apply:   refused("takes one quantisation scale from the whole batch", "quantise statically or only the weights, or use the float model"),
			varying: all,
		},
		"Unique NonMaxSuppression StringSplit": {
			apply:   refused("gives a shape that depends on the values of all rows", "do this step outside the model"),
			varying: all,
		},
		"EyeLike RoiAlign MaxRoiPool MaxUnpool NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss CenterCropPad Col2Im " +
			"AffineGrid DeformConv HannWindow HammingWindow BlackmanWindow MelWeightMatrix ImageDecoder TensorScatter " +
			"ml:CastMap ml:DictVectorizer": {
			apply:   refused("is not known to keep rows and positions apart", cureTrust),
			varying: all,
		},
	}
}
