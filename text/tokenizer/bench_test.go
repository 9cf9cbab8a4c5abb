//go:build unix

package tokenizer_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/ortlane/ortlane/text/tokenizer"
)

var python = flag.String("python", "python3", "a Python that has the tokenizers package")

// forEachKind runs a benchmark on a tokenizer of each kind, from the folder of a sweep.
func forEachKind(b *testing.B, benchmark func(b *testing.B, path string, tok *tokenizer.Tokenizer)) {
	for _, name := range []string{"all-MiniLM-L6-v2", "roberta-base", "qwen2", "llama2", "xlm-roberta-base"} {
		b.Run(name, func(b *testing.B) {
			path := filepath.Join(*referenceFolder, name+".tokenizer.json")
			tok, err := tokenizer.Load(path)
			if errors.Is(err, os.ErrNotExist) {
				b.Skip("needs -reference, with a folder from testdata/reference.py --sweep")
			}
			check(b, err)
			benchmark(b, path, tok)
		})
	}
}

func BenchmarkLoad(b *testing.B) {
	forEachKind(b, func(b *testing.B, path string, _ *tokenizer.Tokenizer) {
		for b.Loop() {
			_, err := tokenizer.Load(path)
			check(b, err)
		}
	})
}

// BenchmarkOneWord shows how the cost of a byte changes with the length of a word.
func BenchmarkOneWord(b *testing.B) {
	forEachKind(b, func(b *testing.B, _ string, tok *tokenizer.Tokenizer) {
		for _, size := range []int{1e5, 1e6, 1e7} {
			b.Run(fmt.Sprint(size), func(b *testing.B) {
				word := strings.Repeat("thereafter", size/10)
				b.SetBytes(int64(size))
				for b.Loop() {
					tok.Encode(word)
				}
			})
		}
	})
}

// BenchmarkAgainstPython reports Python's processor time over ours, on the same texts. Run it with -cpu 1.
func BenchmarkAgainstPython(b *testing.B) {
	forEachKind(b, func(b *testing.B, path string, tok *tokenizer.Tokenizer) {
		data, err := os.ReadFile(filepath.Join(*referenceFolder, "texts.json"))
		check(b, err)
		var lines, documents []string
		check(b, json.Unmarshal(data, &lines))
		lines = lines[:20_000]
		for group := range slices.Chunk(lines, 40) {
			documents = append(documents, strings.Join(group, "\n"))
		}
		b.Run("lines", func(b *testing.B) { compareWithPython(b, path, tok, lines) })
		b.Run("documents", func(b *testing.B) { compareWithPython(b, path, tok, documents) })
	})
}

func compareWithPython(b *testing.B, path string, tok *tokenizer.Tokenizer, texts []string) {
	input, err := json.Marshal(texts)
	check(b, err)
	cmd := exec.CommandContext(b.Context(), *python, "testdata/timing.py", path)
	cmd.Stdin, cmd.Stderr = bytes.NewReader(input), b.Output()
	output, err := cmd.Output()
	check(b, err)
	var seconds float64
	var want int
	_, err = fmt.Sscan(string(output), &seconds, &want)
	check(b, err)

	pass := func() (tokens int) {
		for _, text := range texts {
			tokens += len(tok.Encode(text).IDs)
		}
		return tokens
	}
	if got := pass(); got != want {
		b.Fatalf("%d tokens, but Python has %d", got, want)
	}
	b.SetBytes(int64(len(strings.Join(texts, ""))))
	start := processorTime(b)
	for b.Loop() {
		pass()
	}
	b.ReportMetric(seconds*float64(b.N)/(processorTime(b)-start).Seconds(), "x-python")
}

func processorTime(b *testing.B) time.Duration {
	var usage syscall.Rusage
	check(b, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}
