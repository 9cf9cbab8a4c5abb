package text

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
)

// Activation is a function that is applied to a score, by the name of its class in PyTorch.
type Activation string

// The usual activations of a reranker.
const (
	Identity Activation = "Identity" // the model's raw score
	Sigmoid  Activation = "Sigmoid"  // between 0 and 1
)

var activations = map[Activation]func(float64) float64{
	Identity: func(x float64) float64 { return x },
	Sigmoid:  func(x float64) float64 { return 1 / (1 + math.Exp(-x)) },
	"Tanh":   math.Tanh,
	"ReLU":   func(x float64) float64 { return max(x, 0) },
	"GELU":   func(x float64) float64 { return x * (1 + math.Erf(x/math.Sqrt2)) / 2 },
}

// activationOf shortens a class such as torch.nn.modules.linear.Identity.
func activationOf(class string) Activation {
	if !strings.HasPrefix(class, "torch.nn.") {
		return Activation(class)
	}
	return Activation(class[strings.LastIndexByte(class, '.')+1:])
}

func (a Activation) function() (func(float64) float64, error) {
	if f := activations[a]; f != nil {
		return f, nil
	}
	return nil, fmt.Errorf("the activation %q is not one of %v", a, slices.Sorted(maps.Keys(activations)))
}
