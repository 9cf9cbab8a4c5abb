package runtime_test

import (
	"context"
	goruntime "runtime"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	tm "github.com/ortlane/ortlane/internal/testkit/testmodel"
	"github.com/ortlane/ortlane/runtime"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// sizedAnswers answers each request with as many bytes as its first element says.
type sizedAnswers struct {
	memory []byte
	given  atomic.Int64
}

func (a *sizedAnswers) Infer(_ context.Context, inputs ...tensor.Tensor) (tensor.List, error) {
	sizes, err := tensor.Data[int64](inputs[0])
	time.Sleep(time.Millisecond + time.Duration(sizes[0])) // Small answers come first.
	a.given.Add(sizes[0])
	return tensor.List{tensor.New("y", a.memory[:sizes[0]], int(sizes[0]))}, err
}

func TestAStreamBoundsItsOutputsInBytes(t *testing.T) {
	const large, requests = 4 << 20, 600
	for name, size := range map[string]func(i int) int64{
		"all large":   func(int) int64 { return large },
		"every other": func(i int) int64 { return int64(large * ((i + 1) % 2)) },
	} {
		synctest.Test(t, func(t *testing.T) {
			answers, in := &sizedAnswers{memory: make([]byte, large)}, make(chan runtime.Request[int], requests)
			for i := range requests {
				in <- runtime.Request[int]{Tag: i, Inputs: tensor.List{tensor.New("x", []int64{size(i)}, 1)}}
			}
			close(in)
			var read, most, results int64
			for result := range runtime.Stream(t.Context(), answers, in, runtime.StreamConfig{}) {
				time.Sleep(time.Second) // a slow reader
				read, results = read+int64(result.Outputs[0].Len()), results+1
				most = max(most, answers.given.Load()-read)
			}
			if results != requests || most < 32<<20 || most > 72<<20 {
				t.Errorf("%s: %d results, of which up to %d MiB were unread", name, results, most>>20)
			}
		})
	}
}

func TestAKeptResultPinsLittleElse(t *testing.T) {
	const batches = 200
	for _, width := range []int{1, 32, 384} {
		m, _ := load(t, tm.MLP(1, 4, width), runtime.ModelConfig{Lanes: 1, MaxDelay: 100 * time.Millisecond})
		x, futures, kept := tm.Random(1, "x", 1, 4), make([]*runtime.Future, 64), make([]tensor.List, batches)
		for batch := range kept {
			var err error
			for i := range futures {
				futures[i], err = m.Submit(t.Context(), x)
				succeeds(t, err)
			}
			kept[batch], err = futures[batch%64].Await(t.Context())
			succeeds(t, err)
		}
		succeeds(t, m.Close())
		with := liveBytes()
		clear(kept)
		if each := (with - liveBytes()) / batches; each < 4*width || each > max(4*4*width, 1024) {
			t.Errorf("a result of %d bytes holds %d", 4*width, each)
		}
		goruntime.KeepAlive(kept)
	}
}

func liveBytes() int {
	var stats goruntime.MemStats
	for range 3 { // Pools take two.
		goruntime.GC()
	}
	goruntime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}
