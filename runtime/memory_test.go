package runtime_test

import (
	"testing"

	tm "github.com/ortlane/ortlane/internal/testkit/testmodel"
	"github.com/ortlane/ortlane/runtime"
	"github.com/ortlane/ortlane/runtime/alloc"
	"github.com/ortlane/ortlane/runtime/device"
	"github.com/ortlane/ortlane/runtime/internal/sysmem"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// spreadModel holds two tensors of as many elements as "size" says.
func spreadModel() tm.Model {
	return modelOf(specList{floatSpec("x", 1), tm.Spec("size", tensor.Int64, 1)}, specList{floatSpec("y", 1)}, tensor.List{tensor.New("axis", []int64{0})},
		tm.Op("Expand", "x size", "wide"), tm.Op("CumSum", "wide axis", "rising"), tm.Op("ReduceSum", "rising", "y"))
}

func spread(t *testing.T, m *runtime.Model, bytes int) error {
	return errorOf(m.Infer(t.Context(), tm.Random(1, "x", 1), int64Vector("size", int64(bytes/4))))
}

func TestTheArenaHasACapByDefault(t *testing.T) {
	rt := open(t)
	m := loadOn(t, rt, spreadModel().Write(t), runtime.ModelConfig{})
	stats, err := rt.ArenaStats("cpu")
	if err != nil || stats.Limit != int64(sysmem.Limit()/2) {
		t.Fatalf("the cap is %d of %d bytes (%v)", stats.Limit, sysmem.Limit(), err)
	}
	for _, bytes := range []int{sysmem.Limit() / 4 * 3, 1 << 50} {
		refusedWith(t, spread(t, m, bytes), runtime.ErrTooLarge, "cap")
		succeeds(t, spread(t, m, 4<<20))
		if held := arenaBytes(t, rt); held > 32<<20 {
			t.Errorf("after a refusal of %d bytes, 8 MiB made the arena hold %d", bytes, held)
		}
	}
}

func TestARefusedRequestLeavesNothingInTheArena(t *testing.T) {
	rt := open(t, device.Config{Arena: alloc.Arena{MaxBytes: 64 << 20}, ShrinkAfter: -1})
	m := loadOn(t, rt, spreadModel().Write(t), runtime.ModelConfig{})
	refusedWith(t, spread(t, m, 40<<20), runtime.ErrTooLarge)
	if held := arenaBytes(t, rt); held > 1<<20 {
		t.Errorf("the arena holds %d bytes", held)
	}
}

func TestARefusalNeitherWaitsForOtherModelsNorStopsThem(t *testing.T) {
	g := loadGatedOn(t, open(t, device.Config{Cores: 2, Arena: alloc.Arena{MaxBytes: 64 << 20}}), tokenModel(0), runtime.ModelConfig{})
	running := g.submit(t.Context(), tokenRequest(0)...)
	g.awaitRuns(1)
	greedy := loadOn(t, g.rt, spreadModel().Write(t), runtime.ModelConfig{Threads: 1})
	other := loadOn(t, g.rt, tokenModel(0).Write(t), runtime.ModelConfig{})
	for n, bytes := range []int{40 << 20, 65 << 20} {
		refused := inBackground(func() error { return spread(t, greedy, bytes) })
		succeeds(t, inferToken(t.Context(), other, n))
		expectError(t, <-refused, runtime.ErrTooLarge)
	}
	g.lift()
	succeeds(t, awaitToken(t.Context(), running, 0))
}

func TestASplitRequestWhoseResultsCannotFitIsRefusedAtItsFirstPart(t *testing.T) {
	const rowBytes = 1 << 18
	model := modelOf(specList{floatSpec("x", "n", 1)}, specList{floatSpec("y", "n", rowBytes/4)},
		tensor.List{tensor.Zeros("zeros", tensor.Float32, rowBytes/4)}, tm.Op("Add", "x zeros", "y"))
	m, _ := load(t, model, runtime.ModelConfig{})
	refusedWith(t, errorOf(m.Infer(t.Context(), tm.Random(1, "x", sysmem.Limit()/rowBytes, 1))), runtime.ErrTooLarge, "fewer rows")
	if stats := m.Stats(); stats.Runs > int64(2*stats.Lanes) {
		t.Errorf("stats: %+v", stats)
	}
}

// ORT counts weights towards the cap without holding them to it, and an arena that is over its cap has none.
func TestWeightsCannotVoidTheCap(t *testing.T) {
	const capBytes = 8 << 20
	rt := open(t, device.Config{Arena: alloc.Arena{MaxBytes: capBytes}, ShrinkAfter: -1})
	m := loadOn(t, rt, spreadModel().Write(t), runtime.ModelConfig{})
	succeeds(t, spread(t, m, capBytes/2-4096))
	// ORT packs this into a weight of the session's own.
	weighty := func(bytes int) string {
		return modelOf(specList{floatSpec("x", 1, 256)}, specList{floatSpec("y", 1, bytes/1024)}, tensor.List{int64Vector("size", 256, int64(bytes/1024))},
			tm.Op("ConstantOfShape", "size", "w", tm.Tensor("value", tensor.New("", []float32{2}, 1))), tm.Op("MatMul", "x w", "y")).Write(t)
	}
	loadOn(t, rt, weighty(capBytes/8), runtime.ModelConfig{Batching: runtime.BatchOff})
	refusedWith(t, spread(t, m, 4*capBytes), runtime.ErrTooLarge)
	refusedWith(t, errorOf(rt.Load(t.Context(), weighty(2*capBytes), runtime.ModelConfig{Batching: runtime.BatchOff})), nil, "raise its cap")
	refusedWith(t, spread(t, m, 4*capBytes), runtime.ErrTooLarge)
}
