package main

import (
	"cmp"
	"context"
	_ "embed"
	"encoding/json"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/ortlane/ortlane/bindings/cgo"
	"github.com/ortlane/ortlane/internal/bench/workload"
	"github.com/ortlane/ortlane/runtime"
	"github.com/ortlane/ortlane/text"
)

//go:embed python/embed.py
var embedScript string

// An embedding peer is a program whose last arguments are a folder, and the runs and threads to
// use. The folder has model.onnx, its settings and texts.json. For each embedOrder on its input,
// the program embeds all the texts and writes one line of JSON: their vectors, if wanted.
type embedOrder struct {
	Rows    int  `json:"rows"` // of a batch, after sorting by length
	Vectors bool `json:"vectors"`
}

type embedPeer struct {
	name    string
	command []string
}

func (b *textBench) embed(ctx context.Context, out io.Writer) error {
	var limit int
	for _, p := range precisions {
		e, err := text.NewEmbedder(ctx, b.runtime, workload.MiniLMName, text.Config{Model: runtime.ModelConfig{Precision: p.value}})
		if err != nil {
			return err
		}
		limit = e.Info().MaxTokens
		b.entries = append(b.entries, inProcess("ortlane "+p.name, "default", p.value == runtime.PrecisionExact, func() ([][]float32, error) {
			return e.Embed(ctx, b.texts...)
		}))
	}
	var peers []embedPeer
	if b.python {
		python, err := b.peerPython()
		if err != nil {
			return err
		}
		for _, engine := range []string{"onnxruntime", "fastembed"} {
			peers = append(peers, embedPeer{"Python " + engine, []string{python, "-c", embedScript, engine}})
		}
	}
	if b.hugot != "" {
		peers = append(peers, embedPeer{"hugot", []string{b.hugot, cgo.Loaded().Path()}})
	}
	for _, p := range precisions {
		folder := filepath.Join(b.scratch, p.name)
		if err := b.writePeerFolder(ctx, folder, p.file, limit); err != nil {
			return err
		}
		for _, peer := range peers {
			var settings []textEntry
			for _, th := range textThreadings() {
				c, err := startProcess(ctx, slices.Concat(peer.command, []string{folder, strconv.Itoa(th.Runs), strconv.Itoa(th.Threads)})...)
				if err != nil {
					return err
				}
				defer c.close()
				for _, rows := range []int{1, 4, 16} {
					settings = append(settings, textEntry{
						name: peer.name + " " + p.name, setting: fmt.Sprintf("%v, %s", th, counted(rows, "row")), exact: p.value == runtime.PrecisionExact,
						run:     func() error { _, err := ask[[][]float32](c, embedOrder{rows, false}); return err },
						answers: func() ([][]float32, error) { return ask[[][]float32](c, embedOrder{rows, true}) },
					})
				}
			}
			if err := b.enterFastest(settings); err != nil {
				return err
			}
		}
	}
	return b.report(out, drift{"1 − cosine", cosineDistance, 1e-4})
}

// writePeerFolder replaces the tokenizer's saved settings, which would have the peers pad and cut every text to 128 tokens.
func (b *textBench) writePeerFolder(ctx context.Context, folder, onnx string, limit int) error {
	files := map[string][]byte{"tokenizer_config.json": fmt.Appendf(nil, `{"model_max_length": %d, "pad_token": "[PAD]"}`, limit)}
	for _, name := range []string{onnx, "tokenizer.json", "config.json"} {
		path, err := workload.MiniLMFile(ctx, name)
		if err != nil {
			return err
		}
		if name == onnx {
			name = "model.onnx"
		}
		if files[name], err = os.ReadFile(path); err != nil {
			return err
		}
	}
	var tokenizer map[string]json.RawMessage
	if err := json.Unmarshal(files["tokenizer.json"], &tokenizer); err != nil {
		return err
	}
	tokenizer["padding"] = nil
	tokenizer["truncation"] = fmt.Appendf(nil, `{"max_length": %d, "direction": "Right", "strategy": "LongestFirst", "stride": 0}`, limit)
	var tokenizerErr, textsErr error
	files["tokenizer.json"], tokenizerErr = json.Marshal(tokenizer)
	files["texts.json"], textsErr = json.Marshal(b.texts)
	err := cmp.Or(tokenizerErr, textsErr, os.Mkdir(folder, 0o750))
	for name, content := range files {
		err = cmp.Or(err, os.WriteFile(filepath.Join(folder, name), content, 0o600))
	}
	return err
}

// ask sends a peer one line of JSON, and reads one.
func ask[Reply any](c *child, order any) (reply Reply, _ error) {
	sendErr := json.NewEncoder(c.in).Encode(order)
	line, err := c.out.ReadBytes('\n')
	if err = cmp.Or(sendErr, err); err != nil {
		return reply, fmt.Errorf("the peer failed (its message is above): %w", err)
	}
	err = json.Unmarshal(line, &reply)
	return reply, err
}

func cosineDistance(a, b []float32) float64 {
	if len(a) != len(b) {
		return math.Inf(1)
	}
	var ab, aa, bb float64
	for i := range a {
		x, y := float64(a[i]), float64(b[i])
		ab, aa, bb = ab+x*y, aa+x*x, bb+y*y
	}
	return max(0, 1-ab/math.Sqrt(aa*bb))
}
