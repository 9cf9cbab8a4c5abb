// Package proof shows from a model's graph that its rows stay apart.
package proof

import (
	"errors"

	"github.com/ortlane/ortlane/internal/layout"
	"github.com/ortlane/ortlane/internal/onnxfile"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// Model is what a proof is about.
type Model struct {
	File            *onnxfile.Model
	Constant        func(*onnxfile.Tensor) (tensor.Tensor, error)
	Inputs, Outputs []tensor.Spec
}

// Prove completes plan, or says why it cannot.
func Prove(_ Model, plan layout.Layout) (layout.Layout, error) {
	return plan, errors.New("no operator is known to keep rows apart")
}
