package runtime_test

import (
	"context"
	"errors"
	goruntime "runtime"
	"sync"
	"sync/atomic"
	"testing"

	"golang.org/x/sync/errgroup"

	tm "github.com/ortlane/ortlane/internal/testkit/testmodel"
	"github.com/ortlane/ortlane/runtime"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// callCrowd has many callers, of which some cancel, check their own answers through reloads.
func callCrowd(t *testing.T, requests int) {
	path := tokenModel(0).Write(t)
	m := loadOn(t, open(t), path, runtime.ModelConfig{})
	var callers errgroup.Group
	for caller := range 200 {
		callers.Go(func() error {
			for i := range requests {
				n := caller*requests + i
				ctx, cancel := context.WithCancel(t.Context())
				if n%41 == 0 {
					go cancel()
				}
				err := inferToken(ctx, m, n)
				cancel()
				if err != nil && (n%41 != 0 || !errors.Is(err, context.Canceled)) {
					return err
				}
				if caller == 0 && i == requests/2 {
					if err := m.Reload(t.Context(), path); err != nil {
						return err
					}
				}
			}
			return nil
		})
	}
	succeeds(t, callers.Wait())
	if stats := m.Stats(); stats.Requests+stats.Rejected != int64(200*requests) || stats.Queued != 0 {
		t.Errorf("of %d requests %d ended, %d were refused and %d still wait", 200*requests, stats.Requests, stats.Rejected, stats.Queued)
	}
}

func TestCrowdOfCallers(t *testing.T) { callCrowd(t, 150) }

func TestCrowdBesideGoroutinesThatNeverBlock(t *testing.T) {
	var over atomic.Bool
	var busy sync.WaitGroup
	defer busy.Wait()
	defer over.Store(true)
	for range goruntime.GOMAXPROCS(0) {
		busy.Go(func() {
			for !over.Load() { //nolint:revive // Doing nothing else is the point.
			}
		})
	}
	callCrowd(t, 50)
}

// Calls are pooled, which must not let a bad request through.
func TestChecksHoldAfterAGoodRequest(t *testing.T) {
	m, plain := load(t, differenceModel(), runtime.ModelConfig{})
	specs := m.Inputs()
	input := func(seed uint64, i, rows int) tensor.Tensor {
		return tm.Random(seed, specs[i].Name, rows, max(specs[i].Shape[1], 1))
	}
	a, b := input(1, 0, 2), input(2, 1, 2)
	for name, bad := range map[string]tensor.List{
		"unnamed":  {a.WithName(""), b.WithName("")},
		"twice":    {a, a},
		"missing":  {a},
		"type":     {a, tensor.Zeros(b.Name(), tensor.Int32, b.Shape()...)},
		"too few":  {a, tensor.New(b.Name(), []float32{1}, b.Shape()...)},
		"new axis": {a, tensor.Zeros(b.Name(), tensor.Float32, append(b.Shape(), 1)...)},
	} {
		for seed := range uint64(8) {
			inferLikePlain(t, m, plain, input(seed, 0, 2), input(seed+9, 1, 2))
			if _, err := m.Infer(t.Context(), bad...); !errors.Is(err, runtime.ErrInvalidInput) {
				t.Fatalf("%s: got %v, want ErrInvalidInput", name, err)
			}
			inferLikePlain(t, m, plain, a, b)
			inferLikePlain(t, m, plain, b, a)
			inferLikePlain(t, m, plain, input(seed, 0, 3), input(seed+9, 1, 3))
		}
	}
}
