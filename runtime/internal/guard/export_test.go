package guard

import (
	"github.com/ortlane/ortlane/internal/onnxfile"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// TakesForFilled reports whether the main graph counts on output i of m's last node having elements, without a tripwire.
func TakesForFilled(m *onnxfile.Model, i int) bool {
	f := lastUse(m).out(i)
	return !f.mayBeEmpty && !f.assumedFilled && !f.watchedLater
}

// LeastDims returns the sizes that the first output of m's last node is taken to have at least.
func LeastDims(m *onnxfile.Model) []int {
	return lastUse(m).out(0).dims
}

// TypeOf returns the type that output i of m's last node is taken to have, or Undefined.
func TypeOf(m *onnxfile.Model, i int) tensor.Type { return lastUse(m).out(i).typ }

func lastUse(m *onnxfile.Model) *use {
	uses := analyse(m, false).uses
	return uses[len(uses)-1]
}
