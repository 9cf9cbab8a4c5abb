package cgo_test

import (
	"errors"
	"math/rand/v2"
	"runtime"
	"slices"
	"sync"
	"testing"
	"weak"

	"github.com/ortlane/ortlane/bindings/cgo"
	"github.com/ortlane/ortlane/internal/compare"
	"github.com/ortlane/ortlane/internal/testkit/orttest"
	"github.com/ortlane/ortlane/internal/testkit/testmodel"
	"github.com/ortlane/ortlane/runtime/tensor"
)

func TestRunBindingIsOneCallAndNoAllocation(t *testing.T) {
	s := open(t, neg("n"))
	b, opts := closing(t, must(s.NewIoBinding())), closing(t, must(cgo.NewRunOptions(cgo.RunConfig{})))
	in, out := make([]float32, 2), make([]float32, 2)
	bind(t, b, floats("x", in...))
	ok(t, cgo.BindOutputSlice(b, "y", out, cgo.CPUMemory(), 2))
	run := func() {
		in[1]++
		ok(t, s.RunBinding(opts, b))
	}
	for range 2 {
		before := runtime.NumCgoCall()
		allocations := testing.AllocsPerRun(99, run)
		if calls := runtime.NumCgoCall() - before; allocations != 0 || calls != 100 {
			t.Errorf("100 runs made %d cgo calls, and %v allocations each", calls, allocations)
		}
		ok(t, compare.Lists(must(b.Outputs()), tensor.List{floats("y", 0, -in[1])}, 0, 0))
		ok(t, b.BindOutputToDevice("y", cgo.CPUMemory()))
	}
	if out[1] != -100 {
		t.Errorf("the slice holds %v, want the last of its own runs", out)
	}
}

func TestBindOutputSliceRefusals(t *testing.T) {
	fixed, dynamic := closing(t, must(open(t, neg(2)).NewIoBinding())), closing(t, must(open(t, neg("n")).NewIoBinding()))
	x := testmodel.Spec("x", tensor.Float32, 2)
	through := closing(t, must(open(t, graph(x, x)).NewIoBinding()))
	cpu, data := cgo.CPUMemory(), make([]float32, 2)
	refused(t, cgo.BindOutputSlice(dynamic, "y", data, cpu), "dynamic shape")
	refused(t, cgo.BindOutputSlice(fixed, "y", data, cpu, -1), "dynamic shape")
	refused(t, cgo.BindOutputSlice(fixed, "y", data, cpu, 1, 2), "does not match output")
	refused(t, cgo.BindOutputSlice(fixed, "y", data[:1], cpu), "does not match the slice")
	refused(t, cgo.BindOutputSlice(fixed, "y", make([]int32, 2), cpu), "element type float32")
	refused(t, cgo.BindOutputSlice(fixed, "y", data, cgo.CUDAMemory(0)), "host memory")
	refused(t, cgo.BindOutputSlice(fixed, "z", data, cpu), `no output "z"`)
	refused(t, cgo.BindOutputSlice(fixed, "y\x00", data, cpu), "NUL")
	refused(t, cgo.BindOutputSlice(through, "x", data, cpu), "would not write")
	ok(t, cgo.BindOutputSlice(fixed, "y", data, cpu))
}

func TestDeviceOutputsChangeShapeAndStayIntact(t *testing.T) {
	s := open(t, graph(testmodel.Spec("x", tensor.Float32, 8), testmodel.Spec("y", tensor.Int64, 1, "n"), testmodel.Op("NonZero", "x", "y")))
	b, in := closing(t, must(s.NewIoBinding())), make([]float32, 8)
	bind(t, b, floats("x", in...))
	ok(t, b.BindOutputToDevice("y", cgo.CPUMemory()))
	var got, want tensor.List
	for _, places := range [][]int64{{0, 1, 2}, {}, {0, 1, 2, 3, 4, 5, 7}, {1, 3, 5}, {2, 4, 6}} {
		clear(in)
		for _, i := range places {
			in[i] = 1
		}
		ok(t, errors.Join(b.SynchronizeInputs(), s.RunBinding(nil, b), b.SynchronizeOutputs()))
		got = append(got, must(closing(t, must(b.OutputValues())[0]).View("y")))
		want = append(want, tensor.New("y", places, 1, len(places)))
	}
	b.Close()
	ok(t, compare.Lists(got, want, 0, 0))
}

func TestAllocatorOwnedOutputAndClearing(t *testing.T) {
	s := open(t, neg("n"))
	b, allocator := closing(t, must(s.NewIoBinding())), closing(t, must(s.NewAllocator(cgo.CPUMemory())))
	out := closing(t, must(allocator.NewValue(tensor.Float32, 2)))
	bind(t, b, floats("x", 1, 2))
	ok(t, errors.Join(b.BindOutput("y", out), s.RunBinding(nil, b)))
	ok(t, compare.Tensors(must(out.View("y")), floats("y", -1, -2), 0, 0))
	bind(t, b, floats("x", 1, 2, 3))
	refused(t, s.RunBinding(nil, b), "hape")
	refused(t, open(t, neg("n")).RunBinding(nil, b), "another session")
	ok(t, b.ClearInputs())
	refused(t, s.RunBinding(nil, b), "x")
	if names := must(b.OutputNames()); !slices.Equal(names, []string{"y"}) {
		t.Errorf("got outputs %q", names)
	}
	ok(t, b.ClearOutputs())
	if len(must(b.OutputValues())) != 0 {
		t.Error("an output is left")
	}
}

func TestAnOutputThatIsAnInputKeepsItAlive(t *testing.T) {
	x := testmodel.Spec("x", tensor.Float32, "n")
	s := open(t, graph(x, x))
	b, in := closing(t, must(s.NewIoBinding())), slices.Repeat([]float32{3}, 100)
	watch := weak.Make(&in[0])
	bind(t, b, floats("x", in...))
	runtime.GC()
	ok(t, errors.Join(b.BindOutputToDevice("x", cgo.CPUMemory()), s.RunBinding(nil, b)))
	out := must(b.OutputValues())[0]
	ok(t, b.ClearInputs())
	if left := must(b.Outputs())[0]; !left.IsNone() {
		t.Errorf("the binding still offers %v, which is the unbound input", left)
	}
	runtime.GC()
	if watch.Value() == nil {
		t.Fatal("the input was collected while the output needs it")
	}
	ok(t, compare.Tensors(must(out.Tensor("x")), floats("x", slices.Repeat([]float32{3}, 100)...), 0, 0))
	out.Close()
}

// Whatever the order or timing of Close, a call works or says ErrClosed, and nothing is left.
func TestCloseInAnyOrderWhileInUse(t *testing.T) {
	noLeaks(t)
	model, random := neg(2).Bytes(), rand.New(rand.NewPCG(1, 2))
	for range 50 {
		env, weights := orttest.Env(t), must(cgo.NewPrepackedWeights())
		s := must(env.NewSessionFromBytes(t.Context(), model, cgo.SessionOptions{IntraOpThreads: 1, Prepacked: weights}))
		allocator := must(s.NewAllocator(cgo.CPUMemory()))
		block := must(allocator.Alloc(8))
		in, out := must(cgo.NewValue(floats("x", 1, 2))), must(block.NewValue(tensor.Float32, 2))
		b, opts := must(s.NewIoBinding()), must(cgo.NewRunOptions(cgo.RunConfig{}))
		ok(t, errors.Join(b.BindInput("x", in), b.BindOutput("y", out)))
		uses := []func() error{
			func() error { return s.RunBinding(opts, b) },
			func() error { return errOf(s.Run(t.Context(), tensor.List{floats("x", 1, 2)}, nil)) },
			func() error { return errOf(s.Metadata()) },
			func() error { return errOf(allocator.Stats()) },
			func() error { return errOf(in.Tensor("x")) },
			func() error { return b.BindInput("x", in) },
			func() error { return errOf(b.Outputs()) },
		}
		var started, done sync.WaitGroup
		started.Add(len(uses))
		for _, use := range uses {
			done.Go(func() {
				err := use()
				for started.Done(); err == nil; err = use() {
					runtime.Gosched()
				}
				if !errors.Is(err, cgo.ErrClosed) {
					t.Error(err)
				}
			})
		}
		started.Wait()
		handles := []interface{ Close() }{env, weights, s, allocator, block, in, out, b, opts}
		for _, i := range random.Perm(2 * len(handles)) {
			handles[i/2].Close()
			runtime.Gosched()
		}
		done.Wait()
	}
}

func TestNilAndZeroHandlesAreErrors(t *testing.T) {
	s := open(t, neg(2))
	b := closing(t, must(s.NewIoBinding()))
	for i, err := range []error{
		s.RunBinding(nil, nil), s.RunBinding(nil, &cgo.IoBinding{}), s.RunBinding(&cgo.RunOptions{}, b), (*cgo.Session)(nil).RunBinding(nil, b),
		b.BindInput("x", nil), b.BindOutput("y", &cgo.Value{}), errOf((*cgo.Env)(nil).NewSession(t.Context(), "m", cgo.SessionOptions{})),
	} {
		if !errors.Is(err, cgo.ErrClosed) {
			t.Errorf("call %d: got %v", i, err)
		}
	}
}
