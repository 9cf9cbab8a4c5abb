package main

import (
	"cmp"
	"context"
	"math/rand/v2"
	"os"
	"slices"
	"time"

	"github.com/ortlane/ortlane/internal/bench/workload"
	"github.com/ortlane/ortlane/internal/testkit/testmodel"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// spec describes a model, which has one float32 output, and the loads that it is measured under.
type spec struct {
	name    string
	prepare preparer
	loads   []load
	batches []int  // worth trying
	padAxis string // for ortlane
	heavy   bool   // a request costs far more than a call
	slow    bool   // a run takes milliseconds
}

type preparer = func(context.Context, *bench) (w *workload.Work, texts []string, err error)

// distinctRows is prime, so that no caller sends the same row again and again.
const distinctRows = 257

var smallBatches = []int{16, 32, 64, 128, 512}

var ranker = &spec{name: "ranker", prepare: built(testmodel.Ranker, distinctRows, 256), batches: smallBatches, loads: []load{
	callersFor("1", 1, 21), callersFor("8", 8, 5), callersFor("256", saturating, 21), streamFor(21),
	lightLoad, inTimeLoad, httpLoad, keptLoad, keptStreamLoad,
	{name: "into", kind: intoBuffers, count: 10_000, rounds: 3},
}}

var specs = []*spec{
	{name: "tiny", prepare: built(testmodel.Tiny, distinctRows, 64), batches: smallBatches, loads: []load{
		callersFor("1", 1, 21), callersFor("256", saturating, 21),
	}},
	ranker,
	{name: "relay", prepare: built(testmodel.Relay, 7, testmodel.RelayWidth), batches: []int{1, 2}, heavy: true, loads: []load{
		{name: "1", callers: 1, count: 128, rounds: 11},
		{name: "8", callers: 8, count: onAllCores(128), rounds: 11},
	}},
	{name: "trees", prepare: exported(trees, "X", distinctRows, 32), batches: smallBatches, loads: []load{
		callersFor("1", 1, 5), callersFor("256", saturating, 5),
	}},
	{name: "minilm", prepare: miniLM, batches: []int{1, 4, 8}, padAxis: workload.PadAxis, heavy: true, slow: true, loads: []load{
		{name: "1", callers: 1, count: 24, rounds: 9},
		{name: "8", callers: 8, count: onAllCores(48), rounds: 3},
		{name: "stream", kind: oneStream, count: onAllCores(256), rounds: 5},
		{name: "beside", kind: besideLight, callers: onAllCores(32), count: onAllCores(128), rounds: 5},
	}},
	{name: "longtext", prepare: longTexts, heavy: true, slow: true, loads: []load{
		{name: "130", callers: 130, count: 130, fresh: true, rounds: 1},
		{name: "urgent", kind: urgent, callers: 130, count: 5, fresh: true, rounds: 3},
	}},
	{name: "resnet18", prepare: exported(resNet, "x", 7, 3, 224, 224), batches: []int{1, 2, 4}, heavy: true, slow: true, loads: []load{
		{name: "1", callers: 1, count: 8, rounds: 5},
		{name: "stream", kind: oneStream, count: onAllCores(32), rounds: 3},
	}},
	{name: "mixed", prepare: mixedSizes(20_000, 256, 2048, 2048, 1), heavy: true, slow: true, loads: []load{
		{name: "behind", kind: behindLarge, rounds: 5},
	}},
	{name: "block", prepare: built(block, distinctRows, blockPositions, blockWidth), loads: []load{
		{name: "overload", kind: overload, duration: 2 * time.Second, deadline: 100 * time.Millisecond, rounds: 3},
		{name: "models", kind: manyModels, count: 200, fresh: true, procs: 16, rounds: 1},
	}},
	{name: "embed", prepare: built(embed, distinctRows, 64), loads: []load{keptLoad, keptStreamLoad}},
	{name: "spread", prepare: built(spread, 7, spreadWidth), heavy: true, loads: []load{
		{name: "stream", kind: oneStream, count: 1024, pause: 2 * time.Millisecond, fresh: true, rounds: 3},
	}},
}

const blockPositions, blockWidth, spreadWidth = 256, 16, 256

// block applies an MLP at many positions, so that a row takes about a millisecond even in a batch.
func block() testmodel.Model { return perPosition(testmodel.MLP(3, blockWidth, 512, 512, 1)) }

func perPosition(m testmodel.Model) testmodel.Model {
	m.Inputs[0] = testmodel.Spec("x", tensor.Float32, "batch", blockPositions, blockWidth)
	m.Outputs[0] = testmodel.Spec("y", tensor.Float32, "batch", blockPositions, 1)
	return m
}

// embed has outputs of the size of a sentence embedding.
func embed() testmodel.Model { return testmodel.MLP(4, 64, 384) }

// spread makes an output of 4 MiB from an input of 1 KiB.
func spread() testmodel.Model {
	return testmodel.Model{Graph: testmodel.Graph{
		Inputs:       []tensor.Spec{testmodel.Spec("x", tensor.Float32, "batch", spreadWidth)},
		Outputs:      []tensor.Spec{testmodel.Spec("y", tensor.Float32, "batch", testmodel.RelayWidth)},
		Nodes:        []testmodel.Node{testmodel.Op("Tile", "x repeats", "y")},
		Initializers: []tensor.Tensor{tensor.New("repeats", []int64{1, testmodel.RelayWidth / spreadWidth}, 2)},
	}}
}

// written saves a model in the scratch folder, and returns its work.
func (b *bench) written(ctx context.Context, m testmodel.Model, requests []tensor.List) (*workload.Work, error) {
	file, err := os.CreateTemp(b.scratch, "*.onnx")
	if err != nil {
		return nil, err
	}
	_, err = file.Write(m.Bytes())
	if err := cmp.Or(err, file.Close()); err != nil {
		return nil, err
	}
	return workload.New(ctx, file.Name(), requests)
}

func built(build func() testmodel.Model, requests int, row ...int) preparer {
	return func(ctx context.Context, b *bench) (*workload.Work, []string, error) {
		w, err := b.written(ctx, build(), workload.RandomRows("x", requests, row...))
		return w, nil, err
	}
}

// largeRequest is the one request of [mixedSizes] that has many rows.
const largeRequest = 0

func mixedSizes(rows int, widths ...int) preparer {
	return func(ctx context.Context, b *bench) (*workload.Work, []string, error) {
		requests := workload.RandomRows("x", 17, widths[0])
		requests[largeRequest] = tensor.List{testmodel.Random(0, "x", rows, widths[0])}
		w, err := b.written(ctx, testmodel.MLP(5, widths...), requests)
		return w, nil, err
	}
}

func exported(e export, input string, requests int, row ...int) preparer {
	return func(ctx context.Context, b *bench) (*workload.Work, []string, error) {
		path, err := e.path(ctx, b.log)
		if err != nil {
			return nil, nil, err
		}
		w, err := workload.New(ctx, path, workload.RandomRows(input, requests, row...))
		return w, nil, err
	}
}

// miniLM shuffles the texts, so that the first few of them are a fair sample.
func miniLM(ctx context.Context, _ *bench) (*workload.Work, []string, error) {
	w, texts, err := workload.MiniLM(ctx, 4)
	if err != nil {
		return nil, nil, err
	}
	rand.New(rand.NewPCG(1, 1)).Shuffle(len(texts), func(i, j int) {
		texts[i], texts[j] = texts[j], texts[i]
		w.Requests[i], w.Requests[j] = w.Requests[j], w.Requests[i]
	})
	w, err = workload.New(ctx, w.Path, w.Requests)
	return w, texts, err
}

// longTexts joins MiniLM's texts into a few of the greatest length that it takes.
func longTexts(ctx context.Context, _ *bench) (*workload.Work, []string, error) {
	const texts, tokens = 3, 512
	w, _, err := workload.MiniLM(ctx, 4)
	if err != nil {
		return nil, nil, err
	}
	requests := make([]tensor.List, texts)
	for input, t := range w.Requests[0] {
		var joined []int64
		for _, request := range elements[int64](w.Requests) {
			joined = append(joined, request[input]...)
		}
		for i := range requests {
			requests[i] = append(requests[i], tensor.New(t.Name(), slices.Clone(joined[i*tokens:][:tokens]), 1, tokens))
		}
	}
	w, err = workload.New(ctx, w.Path, requests)
	return w, make([]string, texts), err
}
