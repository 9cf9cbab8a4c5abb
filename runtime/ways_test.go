package runtime_test

import (
	"context"
	"errors"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/ortlane/ortlane/internal/layout"
	"github.com/ortlane/ortlane/internal/testkit/testmodel"
	"github.com/ortlane/ortlane/runtime"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// ways runs the MLP's input x through each entry point.
var ways = map[string]func(ctx context.Context, m *runtime.Model, x tensor.Tensor) (tensor.List, error){
	"Infer": func(ctx context.Context, m *runtime.Model, x tensor.Tensor) (tensor.List, error) {
		return m.Infer(ctx, x)
	},
	"InferInto": func(ctx context.Context, m *runtime.Model, x tensor.Tensor) (tensor.List, error) {
		outputs := tensor.List{tensor.Zeros("y", tensor.Float32, x.Dim(0), 1)}
		return outputs, m.InferInto(ctx, outputs, x)
	},
	"Submit": func(ctx context.Context, m *runtime.Model, x tensor.Tensor) (tensor.List, error) {
		future, err := m.Submit(ctx, x)
		if err != nil {
			return nil, err
		}
		return future.Await(ctx)
	},
	"Stream": func(ctx context.Context, m *runtime.Model, x tensor.Tensor) (tensor.List, error) {
		in := make(chan runtime.Request[int], 1)
		in <- runtime.Request[int]{Inputs: tensor.List{x}}
		close(in)
		result := runtime.Result[int]{Err: errors.New("the stream gave no result")}
		for result = range runtime.Stream(ctx, m, in, runtime.StreamConfig{}) { //nolint:revive // It keeps the last result.
		}
		return result.Outputs, result.Err
	},
	"Lease": func(ctx context.Context, m *runtime.Model, x tensor.Tensor) (tensor.List, error) {
		lease, err := m.Lease(ctx, map[string][]int{"x": x.Shape()})
		if err != nil {
			return nil, err
		}
		defer lease.Release()
		layout.Copy(lease.Inputs()[0], x)
		err = lease.Run(ctx)
		return lease.Outputs().Clone(), err
	},
}

func TestEveryWayGivesPlainAnswers(t *testing.T) {
	for _, batching := range []runtime.Batching{runtime.BatchOn, runtime.BatchOff} {
		m, plain := load(t, testmodel.Tiny(), runtime.ModelConfig{Batching: batching})
		var callers errgroup.Group
		for _, way := range ways {
			for caller := range 8 {
				callers.Go(func() error {
					for i, rows := range []int{1, 1, 3, 64, 1, 65, 1, 200, 700, 1, 1} {
						x := testmodel.Random(uint64(100*caller+i), "x", rows, 64)
						got, err := way(t.Context(), m, x)
						if err == nil {
							err = agreesWithPlain(plain, got, x)
						}
						if err != nil {
							return err
						}
					}
					return nil
				})
			}
		}
		if err := callers.Wait(); err != nil {
			t.Fatal(err)
		}
		if stats := m.Stats(); stats.Requests != 4*8*11 || stats.Succeeded != stats.Requests {
			t.Errorf("stats: %+v", stats)
		}
	}
}
