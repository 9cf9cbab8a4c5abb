package guard

import "github.com/ortlane/ortlane/internal/onnxfile"

// TakesForFilled reports whether the main graph counts on output i of m's last node having elements, without a tripwire.
func TakesForFilled(m *onnxfile.Model, i int) bool {
	uses := analyse(m, false).uses
	f := uses[len(uses)-1].out(i)
	return !f.mayBeEmpty && !f.assumedFilled
}

// LeastDims returns the sizes that the first output of m's last node is taken to have at least.
func LeastDims(m *onnxfile.Model) []int {
	uses := analyse(m, false).uses
	return uses[len(uses)-1].out(0).dims
}
