package main

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"math"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/ortlane/ortlane/internal/testkit/testmodel"
	"github.com/ortlane/ortlane/text/hub"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func defaults() options {
	return options{in: "testdata/texts.txt", model: defaultModel, devices: "cpu", top: 2}
}

func readRecords(t *testing.T, path string) (records []record) {
	file, err := os.Open(path)
	must(t, err)
	defer file.Close()
	for decoder := json.NewDecoder(file); decoder.More(); {
		var r record
		must(t, decoder.Decode(&r))
		records = append(records, r)
	}
	return records
}

func TestAgreesWithPython(t *testing.T) {
	opts := defaults()
	opts.out, opts.query = filepath.Join(t.TempDir(), "out.jsonl"), "how to bake bread"
	var stdout, stderr strings.Builder
	must(t, run(t.Context(), opts, streams{nil, &stdout, &stderr}))

	got, want := readRecords(t, opts.out), readRecords(t, "testdata/expected.jsonl")
	if len(got) != len(want) {
		t.Fatalf("got %d records, want %d", len(got), len(want))
	}
	for i, w := range want {
		cosine, square := dot(got[i].Embedding, w.Embedding), dot(got[i].Embedding, got[i].Embedding)
		if agrees := cosine >= 0.9999 && math.Abs(float64(square)-1) < 1e-5; !agrees || got[i].Text != w.Text {
			t.Errorf("got %q for %q, with cosine %v and squared length %v", got[i].Text, w.Text, cosine, square)
		}
	}
	if lines := strings.Split(stdout.String(), "\n"); len(lines) != 4 || !strings.Contains(lines[1], "Knead the dough") {
		t.Errorf("the matches are\n%s", &stdout)
	}
	if !regexp.MustCompile(`256 tokens: 1\n10 texts in .* texts/s, mean batch [\d.]+, padding [\d.]+%\n$`).MatchString(stderr.String()) {
		t.Errorf("the summary is %q", &stderr)
	}
}

func TestInterruptKeepsTheOldOutput(t *testing.T) {
	opts := defaults()
	opts.in, opts.out = "-", filepath.Join(t.TempDir(), "out.jsonl")
	must(t, os.WriteFile(opts.out, []byte("old"), 0o644))
	stdin, typing, err := os.Pipe()
	must(t, err)
	defer stdin.Close()
	defer typing.Close()
	ctx, interrupt := context.WithCancel(t.Context())
	// The input stays open. This is more than a pipe holds, so once it is written the pipeline is running.
	go func() {
		defer interrupt()
		_, _ = typing.WriteString("first\n" + strings.Repeat("\n", 2<<20)) // It fails only after run has.
	}()
	if err := run(ctx, opts, streams{stdin, io.Discard, io.Discard}); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
	entries, _ := os.ReadDir(filepath.Dir(opts.out))
	if content, _ := os.ReadFile(opts.out); string(content) != "old" || len(entries) != 1 {
		t.Errorf("the output holds %.40q, among %v", content, entries)
	}
}

func TestRefusals(t *testing.T) {
	dir := t.TempDir()
	texts := filepath.Join(dir, "texts.txt")
	must(t, os.WriteFile(texts, []byte("text\n"), 0o644))
	stdin, err := os.Open(texts)
	must(t, err)
	defer stdin.Close()
	repo, err := hub.Open(t.Context(), defaultModel, hub.Options{})
	must(t, err)
	tokenizerPath, err := repo.File(t.Context(), "tokenizer.json")
	must(t, err)
	notEncoder := testmodel.Tiny()
	notEncoder.Files = map[string][]byte{}
	notEncoder.Files["tokenizer.json"], err = os.ReadFile(tokenizerPath)
	must(t, err)

	for _, c := range []struct {
		want   string
		change func(*options)
	}{
		{"is the input file", func(o *options) { o.in, o.out = texts, dir+"/./texts.txt" }},
		{"is the input file", func(o *options) { o.in, o.out = "-", texts }},
		{"absent.txt", func(o *options) { o.in = "absent.txt" }},
		{"cannot write", func(o *options) { o.out = filepath.Join(dir, "absent", "out") }},
		{"disk full", func(o *options) { o.out = "-" }},
		{"-top", func(o *options) { o.top = 0 }},
		{"abacus", func(o *options) { o.devices = "abacus" }},
		{"no ONNX file", func(o *options) { o.model = dir }},
		{"not a text encoder", func(o *options) { o.model = filepath.Dir(notEncoder.Write(t)) }},
	} {
		opts := defaults()
		opts.out = filepath.Join(dir, "out.jsonl")
		c.change(&opts)
		if err := run(t.Context(), opts, streams{stdin, fullDisk{}, io.Discard}); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("got %v, want an error with %q", err, c.want)
		}
	}
	if entries, _ := os.ReadDir(dir); len(entries) != 1 {
		t.Errorf("left behind: %v", entries)
	}
}

type fullDisk struct{}

func (fullDisk) Write([]byte) (int, error) { return 0, errors.New("disk full") }
