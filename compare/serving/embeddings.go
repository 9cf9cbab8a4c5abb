package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"slices"

	"github.com/ortlane/ortlane/internal/bench/workload"
	"github.com/ortlane/ortlane/text/tokenizer"
)

// embeddings is one text a request, in OpenAI's form with base64, as its client asks.
func (b *bench) embeddings(ctx context.Context) (table, error) {
	dir := filepath.Join(b.work, "minilm")
	if err := copyMiniLM(ctx, dir); err != nil {
		return table{}, err
	}
	texts, err := uncutTexts(ctx, dir)
	var requests [][]byte
	for _, text := range texts {
		body, _ := json.Marshal(map[string]string{"model": "minilm", "input": text, "encoding_format": "base64"})
		requests = append(requests, post("/v1/embeddings", body, jsonHeader))
	}
	// The first server's vectors are the measure of the others'.
	first := map[int][]float32{}
	t := table{name: "MiniLM", connections: 32, check: func(i int, answer []float32) error {
		if len(answer) != 384 {
			return fmt.Errorf("it has %d values", len(answer))
		}
		if first[i] == nil {
			first[i] = answer
		}
		var cosine float32
		for j, v := range answer {
			cosine += v * first[i][j]
		}
		if !(cosine > 0.98 && cosine < 1.001) {
			return fmt.Errorf("its product with the first server's is %v", cosine)
		}
		return nil
	}}
	add := func(name string, command []string) {
		t.contenders = append(t.contenders, contender{name, command, requests, firstEmbedding})
	}
	add("ortlane, float32", b.ortlaneServe("--embed", dir))
	add("ortlane, int8", b.ortlaneServe("--embed", dir, "--precision", "int8"))
	// Large batches waste the processor on padding, so each peer also gets small ones.
	for _, batch := range []int{4, 16} {
		add(fmt.Sprintf("infinity, float32, batches of %d", batch), b.python("infinity", "infinity", dir, 1, batch))
	}
	for _, batch := range []int{1, 8} {
		add(fmt.Sprintf("mosec, float32, a worker a core, batches of %d", batch), b.python("peers", "mosec-embed", dir, runtime.GOMAXPROCS(0), batch))
	}
	return t, err
}

// copyMiniLM makes a folder from which no server needs the network.
func copyMiniLM(ctx context.Context, dir string) error {
	files := map[string]string{
		"modules.json":              `[{"path": "", "type": "sentence_transformers.models.Transformer"}, {"path": "1_Pooling", "type": "sentence_transformers.models.Pooling"}]`,
		"1_Pooling/config.json":     `{"pooling_mode_mean_tokens": true}`,
		"sentence_bert_config.json": `{"max_seq_length": 256}`,
	}
	for _, name := range []string{"onnx/model.onnx", "config.json", "tokenizer.json", "tokenizer_config.json"} {
		path, err := workload.MiniLMFile(ctx, name)
		if err != nil {
			return err
		}
		content, err := os.ReadFile(path)
		if err != nil {
			return err
		}
		files[filepath.Base(name)] = string(content)
	}
	err := os.MkdirAll(filepath.Join(dir, "1_Pooling"), 0o750)
	for name, content := range files {
		err = errors.Join(err, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600))
	}
	return err
}

// uncutTexts leaves out the long texts, which the servers would cut at different lengths. It is
// shuffled, since a faster server gets further through it.
func uncutTexts(ctx context.Context, dir string) ([]string, error) {
	encoder, err := tokenizer.Load(filepath.Join(dir, "tokenizer.json"))
	if err != nil {
		return nil, err
	}
	texts, err := workload.Texts(ctx, 10)
	rand.New(rand.NewPCG(1, 1)).Shuffle(len(texts), func(i, j int) { texts[i], texts[j] = texts[j], texts[i] })
	return slices.DeleteFunc(texts, func(text string) bool { return len(encoder.Encode(text).IDs) > 256 }), err
}

func firstEmbedding(body []byte) ([]float32, error) {
	var answer struct{ Data [1]struct{ Embedding []byte } }
	if err := json.Unmarshal(body, &answer); err != nil {
		return nil, err
	}
	return floats(answer.Data[0].Embedding)
}
