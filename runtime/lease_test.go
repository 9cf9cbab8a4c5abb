package runtime_test

import (
	"context"
	"fmt"
	goruntime "runtime"
	"slices"
	"testing"

	"github.com/ortlane/ortlane/internal/layout"
	"github.com/ortlane/ortlane/internal/testkit/orttest"
	tm "github.com/ortlane/ortlane/internal/testkit/testmodel"
	"github.com/ortlane/ortlane/runtime"
	"github.com/ortlane/ortlane/runtime/device"
	"github.com/ortlane/ortlane/runtime/tensor"
)

func leaseRows(t testing.TB, m *runtime.Model, shape ...int) *runtime.Lease {
	t.Helper()
	lease, err := m.Lease(t.Context(), map[string][]int{"x": shape})
	succeeds(t, err)
	return lease
}

func runLease(t testing.TB, lease *runtime.Lease, x tensor.Tensor) tensor.List {
	t.Helper()
	layout.Copy(lease.Inputs()[0], x)
	succeeds(t, lease.Run(t.Context()))
	return lease.Outputs()
}

func TestHeldLeasesDoNotStarveTheQueue(t *testing.T) {
	path := tm.Tiny().Write(t)
	m, err := open(t, device.Config{Cores: 1}).Load(t.Context(), path, oneLane)
	succeeds(t, err)
	plain := orttest.Plain(t, path)
	leases := []*runtime.Lease{leaseRows(t, m, 2, 64), leaseRows(t, m, 2, 64), leaseRows(t, m, 2, 64)}
	for round := range 4 {
		input := func(i int) tensor.Tensor { return tm.Random(uint64(10*round+i), "x", 2, 64) }
		for i, lease := range leases {
			runLease(t, lease, input(i))
			inferLikePlain(t, m, plain, input(i+5))
		}
		for i, lease := range leases {
			succeeds(t, agreesWithPlain(plain, lease.Outputs(), input(i)))
		}
	}
}

func TestLeaseShapes(t *testing.T) {
	fixed, plain := load(t, tm.Unary("Neg", tensor.Float32, 2, 3), runtime.ModelConfig{})
	lease, err := fixed.Lease(t.Context(), nil)
	succeeds(t, err)
	x := tm.Random(1, "x", 2, 3)
	succeeds(t, agreesWithPlain(plain, runLease(t, lease, x), x))

	m, plain := load(t, overridableModel(), runtime.ModelConfig{QueueBytes: 1 << 20})
	for _, c := range []struct {
		shapes map[string][]int
		inputs tensor.List
	}{
		{map[string][]int{"": {3, 2}}, tensor.List{tm.Random(1, "x", 3, 2)}},
		{map[string][]int{"x": {3, 2}, "bias": {2}}, tensor.List{tm.Random(2, "x", 3, 2), tm.Random(3, "bias", 2)}},
		{map[string][]int{"x": {3, 2}}, tensor.List{tm.Random(4, "x", 3, 2)}},
	} {
		lease, err := m.Lease(t.Context(), c.shapes)
		succeeds(t, err)
		if got, want := fmt.Sprint(lease.Inputs()), fmt.Sprint(c.inputs); got != want {
			t.Fatalf("the lease has inputs %s, want %s", got, want)
		}
		for i, input := range c.inputs {
			layout.Copy(lease.Inputs()[i], input)
		}
		for range 3 {
			succeeds(t, lease.Run(t.Context()))
			succeeds(t, agreesWithPlain(plain, lease.Outputs(), c.inputs...))
		}
		lease.Release()
	}
	for message, shapes := range map[string]map[string][]int{
		"has a dynamic shape; give its shape": nil,
		`no input "z"`:                        {"z": {1, 2}},
		"got shape [1 3]":                     {"x": {1, 3}},
		"got shape []":                        {"x": nil},
		"negative dimension":                  {"x": {-1, 2}},
		"too many elements":                   {"x": {1 << 62, 2}},
		"given twice":                         {"x": {1, 2}, "": {2, 2}},
	} {
		refusedWith(t, errorOf(m.Lease(t.Context(), shapes)), runtime.ErrInvalidInput, message)
	}
	refusedWith(t, errorOf(m.Lease(t.Context(), map[string][]int{"x": {1 << 40, 2}})), runtime.ErrTooLarge, "QueueBytes")
	texts, _ := load(t, tm.Unary("Identity", tensor.String, "batch"), runtime.ModelConfig{QueueBytes: 1 << 20})
	refusedWith(t, errorOf(texts.Lease(t.Context(), map[string][]int{"x": {1 << 19}})), runtime.ErrTooLarge)
}

func TestLeaseRefusesAReplacedInput(t *testing.T) {
	m, plain := load(t, tm.Tiny(), runtime.ModelConfig{})
	lease, x := leaseRows(t, m, 1, 64), tm.Random(1, "x", 1, 64)
	lease.Inputs()[0] = x
	refusedWith(t, lease.Run(t.Context()), runtime.ErrInvalidInput, "was replaced")
	succeeds(t, agreesWithPlain(plain, runLease(t, lease, x), x))
}

func TestLeaseOutlivesAFailedRun(t *testing.T) {
	model := modelOf(specList{tm.Spec("x", tensor.Int64, 1)}, specList{tm.Spec("y", tensor.Int64, 1)},
		tensor.List{int64Vector("table", 10, 20)}, tm.Op("Gather", "table x", "y"))
	m, plain := load(t, model, runtime.ModelConfig{})
	lease := leaseRows(t, m, 1)
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	for index := range int64(4) {
		x := int64Vector("x", index%2)
		succeeds(t, agreesWithPlain(plain, runLease(t, lease, x), x))
		refusedWith(t, lease.Run(ended), context.Canceled)
		layout.Copy(lease.Inputs()[0], int64Vector("x", 99))
		refusedWith(t, lease.Run(t.Context()), runtime.ErrRunFailed, "Gather")
		if len(lease.Outputs()) != 0 {
			t.Error("a failed run has outputs")
		}
	}
}

func TestLeakedLeasesAreBounded(t *testing.T) {
	m, _ := load(t, tm.Tiny(), runtime.ModelConfig{})
	var last *runtime.Lease
	for range 4096 {
		last = leaseRows(t, m, 1, 64)
	}
	refusedWith(t, errorOf(m.Lease(t.Context(), map[string][]int{"x": {1, 64}})), runtime.ErrQueueFull, "4096 leases")
	last.Release()
	leaseRows(t, m, 1, 64)
}

func TestCloseRevokesAForgottenLease(t *testing.T) {
	rt, model := open(t), tm.Tiny()
	m, err := rt.Load(t.Context(), model.Write(t), runtime.ModelConfig{})
	succeeds(t, err)
	leaseRows(t, m, 1, 64)
	goruntime.GC() // A collected Pinner would panic.
	lease, x := leaseRows(t, m, 1, 64), tm.Random(1, "x", 1, 64)
	for range 3 {
		runLease(t, lease, x)
	}
	succeeds(t, rt.Shutdown(t.Context()))
	goruntime.GC()

	// The holder may have been between its Run and its Outputs.
	want := tensor.List{tensor.New("y", tm.EvalMLP(model, elementsOf[float32](t, x)), 1, 1)}
	succeeds(t, orttest.Compare(lease.Outputs(), want, 1e-5, 1e-4))
	layout.Clear(lease.Inputs()[0])
	refusedWith(t, lease.Run(t.Context()), runtime.ErrClosed)
	lease.Release()
	lease.Release()
}

func TestStaleViewsLeaveRequestsAlone(t *testing.T) {
	m, plain := load(t, tm.Tiny(), oneLane)
	lease, x := leaseRows(t, m, 1, 64), tm.Random(1, "x", 1, 64)
	runLease(t, lease, x)
	stale := slices.Concat(lease.Inputs(), runLease(t, lease, x))
	lease.Release()
	refusedWith(t, lease.Run(t.Context()), runtime.ErrClosed, "released")
	got := inferLikePlain(t, m, plain, x)
	for _, view := range stale {
		layout.Clear(view)
	}
	succeeds(t, agreesWithPlain(plain, got, x))
	succeeds(t, m.Close())
	goruntime.GC()
	for _, view := range stale {
		layout.Clear(view)
	}
}

func TestALeaseHasNothingOfTheLast(t *testing.T) {
	m, plain := load(t, tm.Tiny(), runtime.ModelConfig{})
	secret, other := tm.Random(1, "x", 2, 64), tm.Random(2, "x", 2, 64)
	first := leaseRows(t, m, 2, 64)
	runLease(t, first, secret)
	oldInput, oldOutputs := first.Inputs()[0], runLease(t, first, secret)
	oldOutput := oldOutputs[0]
	first.Release()

	second := leaseRows(t, m, 2, 64)
	defer second.Release()
	succeeds(t, orttest.Compare(second.Inputs(), zerosLike(tensor.List{secret}), 0, 0))
	if outputs := second.Outputs(); len(outputs) > 0 {
		t.Errorf("a new lease has the outputs %v", outputs)
	}
	// Nor does the last one's holder see anything of this one.
	succeeds(t, agreesWithPlain(plain, runLease(t, second, other), other))
	succeeds(t, orttest.Compare(tensor.List{oldInput}, tensor.List{secret}, 0, 0))
	succeeds(t, agreesWithPlain(plain, tensor.List{oldOutput}, secret))
	succeeds(t, agreesWithPlain(plain, oldOutputs, secret))
}
