package main

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	_ "embed"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/ortlane/ortlane/text/hub"
)

//go:embed python/to_gguf.py
var ggufScript string

func (b *sequenceBench) againstLlama(ctx context.Context) error {
	if _, err := exec.LookPath(b.llamaServer); err != nil {
		return fmt.Errorf("%w; install llama.cpp, or give -llama-server", err)
	}
	model, err := b.gguf(ctx)
	if err != nil {
		return err
	}
	var settings []generator
	for _, flags := range []string{"--flash-attn on --no-kv-unified", "--flash-attn off --no-kv-unified", "--flash-attn on --kv-unified", "--flash-attn off --kv-unified"} {
		settings = append(settings, b.llama(ctx, model, filepath.Join(b.scratch, fmt.Sprint(len(settings), ".sock")), flags))
	}
	return b.race(ctx, generations, 1, "PrecisionInt8", settings...)
}

// gguf returns the model's weights in Q8_0, which it converts once.
func (b *sequenceBench) gguf(ctx context.Context) (string, error) {
	path, err := cachePath("smollm2-135m-instruct-q8_0.gguf")
	if err != nil || exists(path) {
		return path, err
	}
	python, pythonErr := b.generationPython(ctx)
	repo, err := hub.Open(ctx, smolLM, hub.Options{})
	if err = cmp.Or(pythonErr, err); err != nil {
		return "", err
	}
	args := []string{"-c", ggufScript, path + ".part"}
	for _, name := range []string{"config.json", "tokenizer.json", "model.safetensors"} {
		file, err := repo.File(ctx, name)
		if err != nil {
			return "", err
		}
		args = append(args, file)
	}
	if err := execute(ctx, python, args...); err != nil {
		return "", err
	}
	return path, os.Rename(path+".part", path)
}

// llama is llama-server on a Unix socket. Like the others, it keeps nothing of one turn's prompts for the next.
func (b *sequenceBench) llama(ctx context.Context, model, socket, flags string) generator {
	client := llamaClient{&http.Client{Transport: &http.Transport{
		DisableKeepAlives: true, // The server closes a connection after a stream, as the next request may be taking it.
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "unix", socket)
		},
	}}}
	start := func() (*child, error) {
		c, err := startProcess(ctx, append([]string{
			b.llamaServer, "--model", model, "--host", socket, "--log-disable", "--cache-ram", "0", "--threads", strconv.Itoa(cores()),
			"--parallel", strconv.Itoa(generations), "--ctx-size", strconv.Itoa(generations * max(b.scaled(128), 256)),
		}, strings.Fields(flags)...)...)
		if err != nil {
			return nil, err
		}
		// It refuses work until it has loaded the model.
		for limit := time.Now().Add(time.Minute); ; time.Sleep(50 * time.Millisecond) {
			err := client.generate(ctx, generation{[]int64{1}, 1}, func(...int64) {})
			if err == nil {
				return c, nil
			}
			if ctx.Err() != nil || time.Now().After(limit) {
				c.close()
				return nil, err
			}
		}
	}
	return generator{"llama.cpp Q8_0", flags, 1, start, func(_ []*child, all []generation) ([]generated, error) {
		return allAtOnce(all, func(one generation, got func(...int64)) error { return client.generate(ctx, one, got) })
	}}
}

type llamaClient struct{ *http.Client }

func (c llamaClient) generate(ctx context.Context, one generation, got func(ids ...int64)) error {
	body, _ := json.Marshal(map[string]any{ // These values always encode.
		"prompt": one.Prompt, "n_predict": one.Tokens, "ignore_eos": true, "cache_prompt": false,
		"samplers": []string{"top_k"}, "top_k": 1, "temperature": 0, "stream": true, "return_tokens": true,
	})
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://localhost/completion", bytes.NewReader(body))
	if err != nil {
		return err
	}
	response, err := c.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("llama-server answers %s", response.Status)
	}
	lines, seen := bufio.NewScanner(response.Body), 0
	for lines.Scan() {
		var event struct {
			Tokens    []int64
			Predicted int `json:"tokens_predicted"`
		}
		data, isEvent := bytes.CutPrefix(lines.Bytes(), []byte("data: "))
		if !isEvent {
			continue
		}
		if err := json.Unmarshal(data, &event); err != nil {
			return err
		}
		if event.Predicted > seen { // It counts, but does not send, a token that ends within a character.
			got(append(make([]int64, max(event.Predicted-seen-len(event.Tokens), 0)), event.Tokens...)...)
			seen = event.Predicted
		}
	}
	return lines.Err()
}
