package workload

import (
	"fmt"
	"runtime"
	"strconv"
	"time"

	"github.com/ortlane/ortlane/bindings/cgo"
	"github.com/ortlane/ortlane/internal/bench/cfloor"
	"github.com/ortlane/ortlane/internal/bench/rounds"
	"github.com/ortlane/ortlane/internal/layout"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// CLoop returns a C loop on prebound buffers: so many threads, each running batches of the
// first so many requests. Its unit is a row. stop frees it.
func (w *Work) CLoop(name string, rows, threads int) (loop rounds.Contender, stop func(), err error) {
	return w.loop(name, rows, threads, func(batch tensor.List) (*cfloor.Floor, error) {
		return cfloor.New(cgo.Loaded().Path(), w.Path, batch, threads)
	})
}

// GPULoop is [Work.CLoop] on prebound device buffers, with these options of the CUDA provider.
func (w *Work) GPULoop(name string, rows int, options map[string]string) (loop rounds.Contender, stop func(), err error) {
	return w.loop(name, rows, 1, func(batch tensor.List) (*cfloor.Floor, error) {
		return cfloor.NewOnGPU(cgo.Loaded().Path(), w.Path, batch, options)
	})
}

func (w *Work) loop(name string, rows, threads int, open func(batch tensor.List) (*cfloor.Floor, error)) (loop rounds.Contender, stop func(), err error) {
	requests := make([]tensor.List, rows)
	for i := range requests {
		requests[i] = w.Request(i)
	}
	batch, err := Join(requests)
	if err != nil {
		return loop, nil, err
	}
	floor, err := open(batch)
	if err != nil {
		return loop, nil, err
	}
	outputs, err := floor.Outputs()
	if err == nil {
		err = w.checkRow(0, outputs, 0)
	}
	if err != nil {
		floor.Close()
		return loop, nil, err
	}
	return rounds.Contender{Name: name, Run: func(n int) (int, error) {
		runs := max(1, n/rows/threads) * threads
		return runs * rows, floor.Run(runs)
	}}, floor.Close, nil
}

// Floor returns the C loop with one single-threaded run per core, at whichever of the
// batch sizes is fastest here.
func (w *Work) Floor(name string, batchSizes ...int) (floor rounds.Contender, stop func(), err error) {
	var loops []rounds.Contender
	var names []string
	for _, rows := range batchSizes {
		loop, stop, err := w.CLoop(strconv.Itoa(rows), rows, runtime.GOMAXPROCS(0))
		if err != nil {
			return floor, nil, err
		}
		defer stop()
		loops, names = append(loops, loop), append(names, loop.Name)
	}
	results, err := rounds.Measure(rounds.Plan{Rounds: 5, Turn: 30 * time.Millisecond}, loops...)
	if err != nil {
		return floor, nil, err
	}
	best, _ := strconv.Atoi(results.Fastest(names...))
	return w.CLoop(name, best, runtime.GOMAXPROCS(0))
}

// textAxes also serves a model without a length, since nothing is padded where all sizes agree.
var textAxes = layout.Axes{Pad: 1 << 1}

// Join returns one batch of requests of one row, with the second axis padded to the longest.
func Join(requests []tensor.List) (tensor.List, error) {
	batch := make(tensor.List, len(requests[0]))
	for i := range batch {
		parts, length := make(tensor.List, len(requests)), 0
		for j, request := range requests {
			parts[j], length = request[i], max(length, request[i].Dim(1))
		}
		var err error
		if batch[i], err = layout.Join(parts, textAxes, len(parts), length); err != nil {
			return nil, fmt.Errorf("joining requests: %w", err)
		}
	}
	return batch, nil
}

// checkRow is Check for a request that is one row of a batch from Join.
func (w *Work) checkRow(request int, batch tensor.List, row int) error {
	if request >= len(w.Answers) {
		return nil
	}
	got := make(tensor.List, len(batch))
	for i, output := range batch {
		var err error
		if got[i], err = layout.Cut(output, textAxes, row, 1, w.Answers[request][i].Dim(1)); err != nil {
			return err
		}
	}
	return w.Check(request, got)
}
