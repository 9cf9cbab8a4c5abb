package main

import (
	"cmp"
	"context"
	"iter"
	"slices"
	"sync"

	ort "github.com/yalue/onnxruntime_go"

	"github.com/ortlane/ortlane/runtime/tensor"
)

// yalueModel holds a model's requests as yalue/onnxruntime_go wants them, converted
// outside the timing, and the dynamic sessions that its contenders share.
type yalueModel struct {
	*model
	inputNames, outputNames []string
	floats                  [][][]float32 // by request and input, unless the model takes text
	tokens                  [][][]int64
	inputShape, outputShape ort.Shape
	sessions                map[threading]*ort.DynamicAdvancedSession
}

func newYalueModel(m *model) *yalueModel {
	y := &yalueModel{
		model: m, outputNames: []string{m.Answers[0][0].Name()}, sessions: map[threading]*ort.DynamicAdvancedSession{},
		inputShape: shapeOf(m.Requests[0][0]), outputShape: shapeOf(m.Answers[0][0]),
		floats: elements[float32](m.Requests), tokens: elements[int64](m.Requests),
	}
	for _, input := range m.Requests[0] {
		y.inputNames = append(y.inputNames, input.Name())
	}
	return y
}

func shapeOf(t tensor.Tensor) (shape ort.Shape) {
	for _, dim := range t.Shape() {
		shape = append(shape, int64(dim))
	}
	return shape
}

// elements returns the requests' data, or nil if it has another type.
func elements[T element](requests []tensor.List) [][][]T {
	all := make([][][]T, len(requests))
	for i, request := range requests {
		for _, input := range request {
			data, err := tensor.Data[T](input)
			if err != nil {
				return nil
			}
			all[i] = append(all[i], data)
		}
	}
	return all
}

type element interface{ float32 | int64 }

func (y *yalueModel) close() {
	for _, session := range y.sessions {
		_ = session.Destroy()
	}
}

// withOptions calls open with ORT's default options, but for the threads.
func withOptions[S any](th threading, open func(*ort.SessionOptions) (*S, error)) (*S, error) {
	options, err := ort.NewSessionOptions()
	if err != nil {
		return nil, err
	}
	defer options.Destroy() //nolint:errcheck // It fails only for options that were destroyed.
	err = options.SetIntraOpNumThreads(th.Threads)
	if err == nil && !th.Spin {
		err = options.AddSessionConfigEntry("session.intra_op.allow_spinning", "0")
	}
	if err != nil {
		return nil, err
	}
	return open(options)
}

// shared returns the dynamic session for so many threads.
func (y *yalueModel) shared(th threading) (*ort.DynamicAdvancedSession, error) {
	th.Runs = 0
	if session := y.sessions[th]; session != nil {
		return session, nil
	}
	session, err := withOptions(th, func(options *ort.SessionOptions) (*ort.DynamicAdvancedSession, error) {
		return ort.NewDynamicAdvancedSession(y.Path, y.inputNames, y.outputNames, options)
	})
	if err == nil {
		y.sessions[th] = session
	}
	return session, err
}

// runDynamic runs on the given inputs without copying them, straight into a new output.
func runDynamic[T element](y *yalueModel, session *ort.DynamicAdvancedSession, inputs [][]T, rows, length int) ([]float32, error) {
	inputShape, outputShape := y.inputShape, y.outputShape
	if int64(rows) != inputShape[0] || y.isText() {
		inputShape, outputShape = slices.Clone(inputShape), slices.Clone(outputShape)
		inputShape[0], outputShape[0] = int64(rows), int64(rows)
		if y.isText() {
			inputShape[1], outputShape[1] = int64(length), int64(length)
		}
	}
	return runShaped(session, inputs, inputShape, outputShape)
}

func runShaped[T element](session *ort.DynamicAdvancedSession, inputs [][]T, inputShape, outputShape ort.Shape) ([]float32, error) {
	values := make([]ort.Value, 0, 4)
	defer func() { destroy(values) }()
	for _, data := range inputs {
		input, err := ort.NewTensor(inputShape, data)
		if err != nil {
			return nil, err
		}
		values = append(values, input)
	}
	output, err := ort.NewEmptyTensor[float32](outputShape)
	if err != nil {
		return nil, err
	}
	values = append(values, output)
	return output.GetData(), session.Run(values[:len(inputs)], values[len(inputs):])
}

func destroy(values []ort.Value) {
	for _, v := range values {
		_ = v.Destroy()
	}
}

// dynamicServer is one session that all callers share.
type dynamicServer struct {
	*yalueModel
	session *ort.DynamicAdvancedSession
	runs    int
	slots   chan struct{} // nil for no limit
}

// newDynamic allows so many runs at once, or any number for 0.
func (m *model) newDynamic(th threading, limit int) (*dynamicServer, error) {
	session, err := m.yalue.shared(th)
	s := &dynamicServer{yalueModel: m.yalue, session: session, runs: th.Runs}
	if limit > 0 {
		s.slots = make(chan struct{}, limit)
	}
	return s, err
}

func (m *model) openDynamic(th threading, limit int) opener {
	return func(context.Context) (player, error) {
		s, err := m.newDynamic(th, limit)
		return m.drive(s), err
	}
}

// limited calls run once there is a slot for it, unless ctx has ended by then.
func (s *dynamicServer) limited(ctx context.Context, run func() ([]float32, error)) ([]float32, error) {
	if s.slots != nil {
		s.slots <- struct{}{}
		defer func() { <-s.slots }()
		if err := ctx.Err(); err != nil {
			return nil, err
		}
	}
	return run()
}

func (s *dynamicServer) call(ctx context.Context, request int, _ bool) ([]float32, error) {
	return s.limited(ctx, func() ([]float32, error) { return s.run(request) })
}

func (s *dynamicServer) infer(ctx context.Context, row []float32) ([]float32, error) {
	return s.limited(ctx, func() ([]float32, error) { return runDynamic(s.yalueModel, s.session, [][]float32{row}, 1, 0) })
}

func (s *dynamicServer) run(request int) ([]float32, error) {
	request %= len(s.Requests)
	if s.isText() {
		return runDynamic(s.yalueModel, s.session, s.tokens[request], 1, s.length(request))
	}
	return runDynamic(s.yalueModel, s.session, s.floats[request], s.Requests[request][0].Dim(0), 0)
}

func (s *dynamicServer) stream(_ context.Context, requests iter.Seq[int], sink func(answer)) {
	workerPool(s.runs, requests, sink, func(_, request int) ([]float32, error) { return s.run(request) })
}

func (*dynamicServer) close() {}

// workerPool is a stream that does not trouble to keep the order.
func workerPool(workers int, requests iter.Seq[int], sink func(answer), run func(worker, request int) ([]float32, error)) {
	in, out := feed(requests, func(i int) int { return i }), make(chan answer, streamBuffer)
	var group sync.WaitGroup
	for worker := range workers {
		group.Go(func() {
			for request := range in {
				output, err := run(worker, request)
				out <- answer{request, output, err}
			}
		})
	}
	go func() {
		group.Wait()
		close(out)
	}()
	for a := range out {
		sink(a)
	}
}

// fixedServer lends out sessions that are tied to their buffers.
type fixedServer struct {
	*yalueModel
	all  []*fixedSession
	free chan *fixedSession
}

type fixedSession struct {
	session       *ort.AdvancedSession
	input, output *ort.Tensor[float32]
}

func (m *model) openFixed(th threading) opener {
	return func(context.Context) (player, error) {
		s := &fixedServer{yalueModel: m.yalue, free: make(chan *fixedSession, th.Runs)}
		for range th.Runs {
			f, err := s.newSession(th)
			if err != nil {
				s.close()
				return player{}, err
			}
			s.all = append(s.all, f)
			s.free <- f
		}
		return m.drive(s), nil
	}
}

func (s *fixedServer) newSession(th threading) (*fixedSession, error) {
	input, inputErr := ort.NewEmptyTensor[float32](s.inputShape)
	output, outputErr := ort.NewEmptyTensor[float32](s.outputShape)
	if err := cmp.Or(inputErr, outputErr); err != nil {
		return nil, err
	}
	session, err := withOptions(th, func(options *ort.SessionOptions) (*ort.AdvancedSession, error) {
		return ort.NewAdvancedSession(s.Path, s.inputNames, s.outputNames, []ort.Value{input}, []ort.Value{output}, options)
	})
	if err != nil {
		destroy([]ort.Value{input, output})
	}
	return &fixedSession{session, input, output}, err
}

func (s *fixedServer) row(request int) []float32 { return s.floats[request%len(s.floats)][0] }

func (s *fixedServer) call(ctx context.Context, request int, keep bool) ([]float32, error) {
	return s.borrowAndRun(ctx, s.row(request), keep)
}

func (s *fixedServer) infer(ctx context.Context, row []float32) ([]float32, error) {
	return s.borrowAndRun(ctx, row, true)
}

func (s *fixedServer) borrowAndRun(ctx context.Context, row []float32, keep bool) ([]float32, error) {
	f := <-s.free
	defer func() { s.free <- f }()
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	return f.run(row, keep)
}

// run copies the input in. The output is copied only to be checked, since a caller could read it in place.
func (f *fixedSession) run(row []float32, keep bool) ([]float32, error) {
	copy(f.input.GetData(), row)
	if err := f.session.Run(); err != nil || !keep {
		return nil, err
	}
	return slices.Clone(f.output.GetData()), nil
}

func (s *fixedServer) stream(_ context.Context, requests iter.Seq[int], sink func(answer)) {
	workerPool(len(s.all), requests, sink, func(worker, request int) ([]float32, error) {
		return s.all[worker].run(s.row(request), s.keeps(request))
	})
}

func (s *fixedServer) close() {
	for _, f := range s.all {
		_ = f.session.Destroy()
		destroy([]ort.Value{f.input, f.output})
	}
}
