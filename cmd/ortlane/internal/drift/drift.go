// Package drift measures how far a model's answers have moved from those that it should give.
package drift

import (
	"math"
	"slices"

	"github.com/ortlane/ortlane/internal/compare"
	"github.com/ortlane/ortlane/internal/layout"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// Output is the drift of one output over all requests.
type Output struct {
	Name    string `json:"name"`
	Changed int    `json:"changed_requests"`
	// Incomparable counts the requests with another shape, or NaN or an infinity in other places.
	// The rest leaves those out, and is for floats only.
	Incomparable int     `json:"incomparable_requests"`
	LargestError float64 `json:"largest_error"`
	LargestValue float64 `json:"largest_value"`

	// Vectors lie along the last axis. Single numbers are not counted, since they have no direction.
	Vectors     int     `json:"vectors"`
	MeanCosine  float64 `json:"mean_cosine"`
	WorstCosine float64 `json:"worst_cosine"`
	TopChanged  int     `json:"top1_changed"`
}

// Add takes in the answers to one request.
func (o *Output) Add(got, want tensor.Tensor) {
	o.Name = want.Name()
	if compare.Tensors(got, want, 0, 0) != nil {
		o.Changed++
	}
	a, b := floatsOf(got), floatsOf(want)
	if !layout.SameShape(got, want) || !slices.EqualFunc(a, b, areComparable) {
		o.Incomparable++
		return
	}
	for i := range b {
		if isFinite(b[i]) {
			o.LargestError, o.LargestValue = max(o.LargestError, math.Abs(a[i]-b[i])), max(o.LargestValue, math.Abs(b[i]))
		}
	}
	// An output of one axis has a number for each row.
	if width := want.Dim(want.Rank() - 1); want.Rank() > 1 && width > 1 {
		for at := 0; at < len(b); at += width {
			o.addVector(a[at:at+width], b[at:at+width])
		}
	}
}

func (o *Output) addVector(got, want []float64) {
	c := cosine(got, want)
	if o.Vectors == 0 || c < o.WorstCosine {
		o.WorstCosine = c
	}
	o.Vectors++
	o.MeanCosine += (c - o.MeanCosine) / float64(o.Vectors)
	if slices.Index(got, slices.Max(got)) != slices.Index(want, slices.Max(want)) {
		o.TopChanged++
	}
}

// cosine passes over what is not finite, such as masked logits. A vector of zeros is like no other.
func cosine(a, b []float64) float64 {
	var ab, aa, bb float64
	for i := range a {
		if isFinite(b[i]) {
			ab, aa, bb = ab+a[i]*b[i], aa+a[i]*a[i], bb+b[i]*b[i]
		}
	}
	switch {
	case aa == 0 && bb == 0:
		return 1
	case aa == 0 || bb == 0:
		return 0
	}
	return ab / math.Sqrt(aa*bb)
}

func isFinite(v float64) bool { return !math.IsNaN(v) && !math.IsInf(v, 0) }

func areComparable(a, b float64) bool {
	return isFinite(a) && isFinite(b) || a == b || math.IsNaN(a) && math.IsNaN(b)
}

// floatsOf returns t's elements, if they are floats.
func floatsOf(t tensor.Tensor) (values []float64) {
	layout.AnyFloat(t, func(v float64) bool {
		values = append(values, v)
		return false
	})
	return values
}
