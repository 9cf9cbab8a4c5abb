package workload

import (
	"context"
	"log/slog"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/ortlane/ortlane/internal/bench/rounds"
	"github.com/ortlane/ortlane/internal/testkit/orttest"
	"github.com/ortlane/ortlane/internal/testkit/testmodel"
	"github.com/ortlane/ortlane/runtime"
	"github.com/ortlane/ortlane/runtime/tensor"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestContendersDoTheirWorkAndCheckIt(t *testing.T) {
	ctx := context.Background()
	rt, err := runtime.Open(ctx, runtime.Config{Library: orttest.Library(t).Path(), Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		t.Fatal(err)
	}
	defer rt.Close()
	w, err := New(ctx, testmodel.Tiny().Write(t), RandomRows("x", 20, 64))
	if err != nil {
		t.Fatal(err)
	}
	m, err := rt.Load(ctx, w.Path, runtime.ModelConfig{})
	if err != nil {
		t.Fatal(err)
	}
	plain, err := w.Plain(ctx, 1)
	if err != nil {
		t.Fatal(err)
	}
	defer plain.Close()
	batches, err := w.Batches(ctx, "batches", plain, w.InArrivalOrder(3))
	if err != nil {
		t.Fatal(err)
	}
	contenders := []rounds.Contender{w.Callers(ctx, "callers", m, 7), w.Futures(ctx, "futures", m, 7), w.Stream(ctx, "stream", m), batches}
	for _, c := range append(contenders, w.EmptyStream("empty")) {
		if done, err := w.Whole(c).Run(1); done != 20 || err != nil {
			t.Errorf("%s did %d of 20: %v", c.Name, done, err)
		}
	}
	if got := m.Stats().Rows; got != 3*20 {
		t.Errorf("the model ran %d rows, want 60", got)
	}

	w.Answers[0], w.Answers[1] = w.Answers[1], w.Answers[0]
	for _, c := range contenders {
		if _, err := c.Run(20); err == nil || !strings.Contains(err.Error(), "wrong answer") {
			t.Errorf("%s with swapped answers: %v", c.Name, err)
		}
	}
	if _, _, err := w.CLoop("C", 4, 1); err == nil || !strings.Contains(err.Error(), "wrong answer") {
		t.Errorf("the C loop with swapped answers: %v", err)
	}
}

func textsOf(lengths ...int) *Work {
	w := &Work{}
	for _, n := range lengths {
		w.Requests = append(w.Requests, tensor.List{tensor.New("ids", slices.Repeat([]int64{int64(n)}, n), 1, n)})
	}
	return w
}

func TestByExactLengthCoversEachTextOnceWithoutPadding(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	for range 100 {
		lengths, budget := make([]int, random.IntN(60)), 1+random.IntN(40)
		for i := range lengths {
			lengths[i] = 1 + random.IntN(12)
		}
		w := textsOf(lengths...)
		groups := w.ByExactLength(budget)
		for _, group := range groups {
			length := lengths[group[0]]
			if slices.ContainsFunc(group, func(i int) bool { return lengths[i] != length }) || len(group) > 1 && len(group)*length > budget {
				t.Fatalf("group %v of %v under a budget of %d", group, lengths, budget)
			}
		}
		if got := slices.Sorted(slices.Values(slices.Concat(groups...))); !slices.Equal(got, w.indices()) {
			t.Fatalf("groups %v of %d texts", groups, len(lengths))
		}
	}
}

func TestJoinPadsToTheLongest(t *testing.T) {
	got, err := Join(textsOf(1, 3, 2).Requests)
	if err == nil {
		err = orttest.Compare(got, tensor.List{tensor.New("", []int64{1, 0, 0, 3, 3, 3, 2, 2, 0}, 3, 3)}, 0, 0)
	}
	if err != nil {
		t.Error(err)
	}
}

func TestOfMeanLength(t *testing.T) {
	if got := textsOf(1, 2, 6, 3, 13).OfMeanLength()[0].Dim(1); got != 6 {
		t.Errorf("length %d is not the nearest to 5", got)
	}
}
