package main

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/ortlane/ortlane/cmd/ortlane/internal/format"
	"github.com/ortlane/ortlane/internal/element"
	"github.com/ortlane/ortlane/internal/layout"
	"github.com/ortlane/ortlane/runtime"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// The sizes that are guessed for dynamic axes.
const guessedLength, guessedChannels, guessedImageSide = 16, 3, 224

// The requests that bench and tune hold in memory.
const (
	maxSampleRequests = 4096
	madeUpRequests    = 64
	maxSampleBytes    = 256 << 20
)

// sampleFlags say which requests bench and tune send.
type sampleFlags struct {
	input inputFlags
	guess guess
}

// guess holds what the user says about the shapes of made-up inputs.
type guess struct {
	axes   map[string]int
	shapes map[string][]int
}

func (f *sampleFlags) register(flags *pflag.FlagSet) {
	f.guess = guess{map[string]int{}, map[string][]int{}}
	flags.Var(&flagValue{kind: "name=n", set: func(text string) error {
		name, sizes, ok := namedSizes(text)
		if !ok || len(sizes) != 1 {
			return errors.New("expected an axis and its size, such as sequence_length=128")
		}
		f.guess.axes[name] = sizes[0]
		return nil
	}}, "axis-size", "size of a dynamic axis of made-up requests; may be repeated")
	flags.Var(&flagValue{kind: "name=shape", set: func(text string) error {
		name, sizes, ok := namedSizes(text)
		if !ok {
			return errors.New("expected an input and its shape, such as image=1x3x224x224")
		}
		f.guess.shapes[name] = sizes
		return nil
	}}, "shape", "shape of an input of made-up requests, such as image=1x3x224x224; may be repeated")
	f.input.register(flags, "made-up requests")
}

// namedSizes reads NAME=1x2x3. The name may hold any character, and a scalar has no sizes.
func namedSizes(text string) (name string, sizes []int, ok bool) {
	at := strings.LastIndexByte(text, '=')
	for field := range strings.FieldsFuncSeq(text[at+1:], func(r rune) bool { return strings.ContainsRune("x, ", r) }) {
		size, err := strconv.Atoi(field)
		sizes = append(sizes, size)
		if err != nil || size < 1 {
			return "", nil, false
		}
	}
	return text[:max(at, 0)], sizes, at > 0
}

// sample is the requests to send.
type sample struct {
	requests []tensor.List
	madeUp   bool
}

// requestsReport says what was sent.
type requestsReport struct {
	MadeUp   bool     `json:"made_up"`
	Distinct int      `json:"distinct"`
	First    []string `json:"first"`
}

func (s sample) report() requestsReport {
	r := requestsReport{s.madeUp, len(s.requests), []string{}}
	for _, t := range s.requests[0] {
		r.First = append(r.First, t.String())
	}
	return r
}

func (r requestsReport) describe(p *page) {
	if r.MadeUp {
		p.fieldf("Requests", "made up: %s", strings.Join(r.First, ", "))
	} else {
		p.fieldf("Requests", "%s from --input, in turn", figure(float64(r.Distinct)))
	}
}

// explain adds the cure to the failure of a made-up request.
func (s sample) explain(err error) error {
	if !s.madeUp || !errors.Is(err, runtime.ErrInvalidInput) && !errors.Is(err, runtime.ErrRunFailed) {
		return err
	}
	return fmt.Errorf("%w\nThe requests were made up: %s. Give real ones with --input, or set --axis-size or --shape", err, strings.Join(s.report().First, ", "))
}

func (f *sampleFlags) load(cmd *cobra.Command, inputs []tensor.Spec, batchAxes map[string]int) (sample, error) {
	if f.input.args == nil {
		requests, err := f.guess.requests(format.Schema{Inputs: inputs, BatchAxes: batchAxes})
		if err != nil {
			err = usageError{err}
		}
		return sample{requests, true}, err
	}
	if len(f.guess.axes)+len(f.guess.shapes) > 0 {
		return sample{}, usageError{errors.New("--axis-size and --shape are for made-up requests; leave them out, or --input")}
	}
	in, err := f.input.open(cmd.InOrStdin(), inputs, batchAxes)
	if err != nil {
		return sample{}, err
	}
	defer in.close()
	// Nothing can interrupt a read of standard input, so after a cancellation it is not waited for.
	var s sample
	done := make(chan error, 1)
	go func() { done <- s.read(in, newStatus(cmd.ErrOrStderr()).note) }()
	select {
	case err := <-done:
		return s, err
	case <-cmd.Context().Done():
		return sample{}, cmd.Context().Err()
	}
}

func (s *sample) read(in *input, note func(string)) error {
	var bad error
	size := 0
	err := in.each(note, func(record format.Record) bool {
		if record.Err != nil {
			bad = fmt.Errorf("%s: line %d: %w", in.sources[0].Label, record.Line, record.Err)
			return false
		}
		s.requests = append(s.requests, record.Tensors)
		size += layout.Size(record.Tensors...)
		return len(s.requests) < maxSampleRequests && size < maxSampleBytes
	})
	if err = errors.Join(err, bad); err == nil && s.requests == nil {
		return fmt.Errorf("%s holds no request", in.sources[0].Label)
	}
	return err
}

func (g guess) requests(schema format.Schema) ([]tensor.List, error) {
	if err := g.check(schema.Required()); err != nil {
		return nil, err
	}
	var requests []tensor.List
	random := rand.New(rand.NewPCG(1, 2))
	for size := 0; len(requests) < madeUpRequests && size < maxSampleBytes/8; {
		var request tensor.List
		for _, spec := range schema.Required() {
			t, err := g.value(schema, spec, random)
			if err != nil {
				return nil, fmt.Errorf("cannot make up the input %v: %w", spec, err)
			}
			request = append(request, t)
		}
		requests, size = append(requests, request), size+layout.Size(request...)
	}
	return requests, nil
}

func (g guess) check(inputs []tensor.Spec) error {
	for _, name := range slices.Sorted(maps.Keys(g.axes)) {
		if !slices.ContainsFunc(inputs, func(s tensor.Spec) bool { return slices.Contains(s.Axes, name) }) {
			return fmt.Errorf("--axis-size: no input has a dynamic axis %q; the inputs are %v", name, inputs)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(g.shapes)) {
		if !slices.ContainsFunc(inputs, func(s tensor.Spec) bool { return s.Name == name && s.Elem == nil }) {
			return fmt.Errorf("--shape: the model needs no tensor %q; the inputs are %v", name, inputs)
		}
	}
	return nil
}

// shape returns a shape of one row that the model is likely to accept.
func (g guess) shape(schema format.Schema, spec tensor.Spec) []int {
	if shape, ok := g.shapes[spec.Name]; ok {
		return shape
	}
	if spec.AnyRank {
		return []int{1}
	}
	shape := schema.RowShape(spec)
	for axis, size := range shape {
		var name string
		if axis < len(spec.Axes) {
			name = spec.Axes[axis]
		}
		isBatch := func(s tensor.Spec) bool {
			at := schema.RowAxis(s)
			return name != "" && at >= 0 && at < len(s.Axes) && s.Axes[at] == name
		}
		switch given, ok := g.axes[name]; {
		case ok:
			shape[axis] = given
		case size >= 0:
		case slices.ContainsFunc(schema.Inputs, isBatch), axis == 1 && len(shape) == 3 && shape[0] > 1: // or a recurrent state
			shape[axis] = 1
		case len(shape) == 4 && axis == 1 && (spec.Shape[3] < 0 || spec.Shape[3] > 4) && spec.Shape[2] == spec.Shape[3]:
			shape[axis] = guessedChannels
		case len(shape) == 4 && slices.ContainsFunc(shape[1:], func(n int) bool { return n == 1 || n == guessedChannels }):
			shape[axis] = guessedImageSide
		default:
			shape[axis] = guessedLength
		}
	}
	return shape
}

// value has random fractions, and else ones, which suit token ids and masks alike.
func (g guess) value(schema format.Schema, spec tensor.Spec, random *rand.Rand) (tensor.Tensor, error) {
	if spec.Elem != nil {
		return tensor.Tensor{}, errors.New("it is not a tensor; give real requests with --input")
	}
	shape := g.shape(schema, spec)
	count, err := tensor.Count(shape)
	if err != nil || count > format.MaxRecordBytes/max(spec.Type.ByteSize(1), 4) {
		return tensor.Tensor{}, fmt.Errorf("the shape %v is too large; give a smaller one", shape)
	}
	b, isFloat := element.NewBuilder(spec.Type, count), element.IsFloat(spec.Type)
	for range count {
		if isFloat {
			err = b.Float(1 - random.Float64())
		} else {
			err = b.Text("1")
		}
		if err != nil {
			return tensor.Tensor{}, err
		}
	}
	t := b.Tensor(spec.Name, shape)
	return t, t.Err()
}
