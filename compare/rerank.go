package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"math"
	"path/filepath"
	"slices"

	ort "github.com/yalue/onnxruntime_go"
	"golang.org/x/sync/errgroup"

	"github.com/ortlane/ortlane/runtime"
	"github.com/ortlane/ortlane/text"
	"github.com/ortlane/ortlane/text/tokenizer"
)

var crossEncoder = export{
	file: "ms-marco", script: "../text/testdata/export.py", after: []string{"ms-marco"}, packages: resNet.packages,
}

// passages is how many each query has.
const passages = 20

var queries = []string{
	"how do I stop waiting after a deadline", "read a file line by line", "what happens when a connection to the database is lost?",
	"sort a slice", "is it safe to use this from several goroutines at the same time",
}

// eachQuery has one caller rerank the texts, one query after another.
func (b *textBench) eachQuery(rerank func(query string, passages []string) ([]float32, error)) func() ([][]float32, error) {
	return func() (all [][]float32, _ error) {
		for some := range slices.Chunk(b.texts, passages) {
			scores, err := rerank(queries[len(all)/passages%len(queries)], some)
			if err != nil {
				return nil, err
			}
			all = slices.AppendSeq(all, slices.Chunk(scores, 1))
		}
		return all, nil
	}
}

func (b *textBench) rerank(ctx context.Context, out io.Writer) error {
	b.texts = b.texts[:max(len(b.texts)/passages*passages, min(len(b.texts), passages))]
	folder, err := crossEncoder.path(ctx, b.log)
	if err != nil {
		return err
	}
	var limited *tokenizer.Tokenizer
	for _, p := range precisions {
		r, err := text.NewReranker(ctx, b.runtime, folder, text.Config{Model: runtime.ModelConfig{Precision: p.value}})
		if err != nil {
			return err
		}
		limited = r.Tokenizer().With(tokenizer.Options{MaxTokens: r.Info().MaxTokens})
		b.entries = append(b.entries, inProcess("ortlane "+p.name, "default", p.value == runtime.PrecisionExact,
			b.eachQuery(func(query string, passages []string) ([]float32, error) { return r.Rerank(ctx, query, passages...) })))
	}
	var settings []textEntry
	for _, th := range textThreadings() {
		session, err := withOptions(th, func(options *ort.SessionOptions) (*ort.DynamicAdvancedSession, error) {
			inputs := []string{"input_ids", "attention_mask", "token_type_ids"}
			return ort.NewDynamicAdvancedSession(filepath.Join(folder, "onnx", "model.onnx"), inputs, []string{"logits"}, options)
		})
		if err != nil {
			return err
		}
		defer session.Destroy() //nolint:errcheck // It fails only for a session that was destroyed.
		for _, rows := range []int{1, 2, 5, 10} {
			y := yalueReranker{session, limited, th.Runs, rows}
			settings = append(settings, inProcess("yalue float32, sorted", fmt.Sprintf("%v, %s", th, counted(rows, "row")), true, b.eachQuery(y.rerank)))
		}
	}
	if err := b.enterFastest(settings); err != nil {
		return err
	}
	return b.report(out, drift{"score difference", func(got, want []float32) float64 { return math.Abs(float64(got[0] - want[0])) }, 1e-3})
}

// yalueReranker sorts a query's passages by length, and runs them in batches, the longest first.
// It has ortlane's tokenizer, since yalue has none.
type yalueReranker struct {
	session    *ort.DynamicAdvancedSession
	tokenizer  *tokenizer.Tokenizer
	runs, rows int
}

type encodedPair struct {
	tokenizer.Encoding
	score *float32
}

func (y yalueReranker) rerank(query string, passages []string) ([]float32, error) {
	scores, pairs := make([]float32, len(passages)), make([]encodedPair, len(passages))
	for i, passage := range passages {
		pairs[i] = encodedPair{y.tokenizer.EncodePair(query, passage), &scores[i]}
	}
	slices.SortFunc(pairs, func(a, b encodedPair) int { return cmp.Compare(len(b.IDs), len(a.IDs)) })
	var runs errgroup.Group
	runs.SetLimit(y.runs)
	for batch := range slices.Chunk(pairs, y.rows) {
		runs.Go(func() error { return y.run(batch) })
	}
	return scores, runs.Wait()
}

func (y yalueReranker) run(batch []encodedPair) error {
	length := len(batch[0].IDs)
	ids, mask, types := make([]int64, len(batch)*length), make([]int64, len(batch)*length), make([]int64, len(batch)*length)
	for row, pair := range batch {
		copy(ids[row*length:], pair.IDs)
		copy(types[row*length:], pair.TypeIDs)
		for i := range pair.IDs {
			mask[row*length+i] = 1
		}
	}
	logits, err := runShaped(y.session, [][]int64{ids, mask, types}, ort.NewShape(int64(len(batch)), int64(length)), ort.NewShape(int64(len(batch)), 1))
	for row, logit := range logits {
		*batch[row].score = logit
	}
	return err
}
