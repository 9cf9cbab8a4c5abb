package main

import (
	"bufio"
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/parquet-go/parquet-go"

	tm "github.com/ortlane/ortlane/internal/testkit/testmodel"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// wordModel is a folder with an embedding model of 6 tokens, whose vector says which of the words a, b and c a text has.
func wordModel(t *testing.T) string {
	return filepath.Dir(tm.Model{
		Graph: tm.Graph{
			Inputs:       []tensor.Spec{tm.Spec("input_ids", tensor.Int64, "batch", "length")},
			Outputs:      []tensor.Spec{tm.Spec("last_hidden_state", tensor.Float32, "batch", "length", 3)},
			Initializers: []tensor.Tensor{tensor.New("table", []float32{1, 0, 0, 0, 1, 0, 0, 0, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0}, 6, 3)},
			Nodes:        []tm.Node{tm.Op("Gather", "table input_ids", "last_hidden_state")},
		},
		Files: map[string][]byte{
			"tokenizer.json": []byte(`{"pre_tokenizer": {"type": "BertPreTokenizer"}, "post_processor": {"type": "BertProcessing", "cls": ["[CLS]", 3], "sep": ["[SEP]", 4]},
				"model": {"type": "WordPiece", "unk_token": "[UNK]", "continuing_subword_prefix": "##", "max_input_chars_per_word": 100,
				"vocab": {"a": 0, "b": 1, "c": 2, "[CLS]": 3, "[SEP]": 4, "[UNK]": 5}}}`),
			"modules.json":                      []byte(`[{"type": "sentence_transformers.models.Transformer"}, {"path": "pool", "type": "sentence_transformers.models.Pooling"}]`),
			"pool/config.json":                  []byte(`{"pooling_mode": "max"}`),
			"sentence_bert_config.json":         []byte(`{"max_seq_length": 6}`),
			"config_sentence_transformers.json": []byte(`{"prompts": {"query": "c "}}`),
		},
	}.Write(t))
}

func TestEmbed(t *testing.T) {
	const a, b, none = `{"embedding":[1,0,0]}` + "\n", `{"embedding":[0,1,0]}` + "\n", `{"embedding":[0,0,0]}` + "\n"
	model := wordModel(t)
	for _, c := range []struct {
		file, content, flags string // without a file, the content is standard input
		out, note            string
	}{
		{content: "a\nb", out: a + b},
		{file: "t.txt", content: "\ufeffa\r\n\r\nb\r\n\r\n", out: a + none + b, note: "empty texts: 1, the first on line 2"},
		{content: "a, x\n", flags: "--keep text --output-format csv", out: "text,embedding_0,embedding_1,embedding_2,error\n\"a, x\",1,0,0,\n"},
		{file: "t.csv", content: "Export\n\nid;Text;x\n1;\"a\na\";c\n2;b;c\n", out: a + b, note: "starts at line 3"},
		{file: "t.tsv", content: "id\ttitle\tbody\n007\ta\tb\n", flags: "--columns title,body --keep id", out: `{"id":"007","embedding":[1,1,0]}` + "\n"},
		{content: "a\nb\n", flags: "--header no", out: a + b},
		{file: "t.jsonl", content: `{"meta": {"x": [1]}, "body": "b", "id": 7}`, flags: "--columns body --keep id", out: `{"id":7,"embedding":[0,1,0]}` + "\n"},
		{content: "a,text", flags: "--input-format text", out: a},

		{content: "a", flags: "--prompt-name query", out: `{"embedding":[1,0,1]}` + "\n"},
		{content: "a", flags: "--prompt-name document", out: a, note: "no document prompt"},
		{content: ",", flags: "--prompt b", out: b},
		{content: "a a", flags: "--pooling mean --dimensions 1 --precision int8", out: `{"embedding":[0.5]}` + "\n"},
		{content: "a a", flags: "--pooling mean --normalize yes", out: a},
		{content: "b\na a a a b", out: b + a, note: "limit of 6 tokens: 1, the first on line 2"},
		{content: "a a b", flags: "--max-length 4 --outputs embedding,tokens,truncated", out: `{"embedding":[1,0,0],"tokens":4,"truncated":true}` + "\n", note: "cut"},
		{content: "a b b", flags: "--max-length 4 --truncate start", out: b, note: "cut"},
	} {
		args := append([]string{"embed", model}, strings.Fields(c.flags)...)
		if c.file != "" {
			args = append(args, "-i", fileWith(t, c.file, c.content))
		}
		code, out, notes := ortlaneFed(t.Context(), c.content, args...)
		if code != exitOK || out != c.out || !strings.Contains(notes, c.note) || c.note == "" && notes != "" {
			t.Errorf("%q with %s: exit code %d, with\n%s%s\nwant\n%s%s", c.content, c.flags, code, out, notes, c.out, c.note)
		}
	}
}

func TestEmbedNamesTheRowAndTheCure(t *testing.T) {
	model := wordModel(t)
	for _, c := range []struct {
		file, content, flags string
		code                 int
		says                 []string
	}{
		{"t.txt", "a\ncaf\xe9\nb", "", exitBadRows, []string{"line 2", "--encoding", "[0,1,0]"}},
		{"t.txt", "a\na a a a a", "--truncate never", exitBadRows, []string{"line 2", "6 tokens", "--truncate"}},
		{"t.jsonl", `{"body": "a"}`, "", exitBadRows, []string{"line 1", `no field "text"`, "--columns"}},
		{"t.jsonl", `{"text": null}`, "", exitBadRows, []string{"line 1", "null"}},
		{"t.jsonl", `{"text": ["a", "b"]}`, "", exitBadRows, []string{"line 1", "a row of its own"}},
		{"t.jsonl", `{"text": "a", "text": "b"}`, "", exitBadRows, []string{"line 1", "twice"}},
		{"t.csv", "id,body\n1,a\n", "--keep id", exitFailure, []string{`no column "text" among "id", "body"`, "--columns"}},
		{"t.csv", "kind,body\nimage,a\ntext,b\nimage,c\n", "", exitFailure, []string{"line 1", `no column "text"`}},
		{"t.csv", "sentence\na\n", "", exitFailure, []string{`among "sentence"`}},
		{"t", `{"text": "a"}`, "", exitFailure, []string{"--input-format jsonl"}},
		{"t.txt", "id\ttext\n1\ta\n", "", exitFailure, []string{"--input-format csv"}},
		{"t.txt", "a", "--keep id", exitUsage, []string{`no column "id"`}},
		{"t.npy", "a", "", exitUsage, []string{"not read from .npy"}},
		{"t.jsonl", "a", "--header no", exitUsage, []string{"for CSV"}},
		{"t.txt", "a", "--outputs logits", exitUsage, []string{`"truncated"`}},
		{"t.csv", "a", "--columns a,a", exitUsage, []string{"each name once"}},
		{"t.txt", "a", "--prompt-name title", exitUsage, []string{`"query"`}},
		{"t.txt", "a", "--prompt-name query --prompt x", exitUsage, []string{"not both"}},
		{"t.txt", "a", "--dimensions 4", exitUsage, []string{"the model has 3"}},
		{"t.txt", "a", "--max-length 1", exitFailure, []string{"--max-length"}},
		{"t.txt", "a", "--onnx-file other.onnx", exitFailure, []string{"it has model.onnx"}},
	} {
		expect(t, c.code, append([]string{"embed", model, "-i", fileWith(t, c.file, c.content)}, strings.Fields(c.flags)...), c.says...)
	}
	expect(t, exitUsage, []string{"embed", model, "-o", filepath.Join(model, "tokenizer.json")}, "write to another file")
	expect(t, exitFailure, []string{"embed", t.TempDir()}, "optimum-cli export onnx")
}

func TestEmbedParquet(t *testing.T) {
	type document struct {
		ID   int32   `parquet:"id"`
		Text *string `parquet:"text"`
	}
	type answer struct {
		ID        int32     `parquet:"id,optional"`
		Embedding []float32 `parquet:"embedding,list,optional"`
		Error     string    `parquet:"error,optional"`
	}
	in, out := filepath.Join(t.TempDir(), "in.parquet"), filepath.Join(t.TempDir(), "out.parquet")
	if err := parquet.WriteFile(in, []document{{7, new("a c")}, {8, nil}, {9, new("b")}}); err != nil {
		t.Fatal(err)
	}
	expect(t, exitBadRows, []string{"embed", wordModel(t), "-i", in, "--keep", "id", "-o", out}, "line 2", "null")
	got, err := parquet.ReadFile[answer](out)
	if err != nil || len(got) != 3 || got[1].ID != 8 || got[1].Error == "" ||
		!reflect.DeepEqual([]answer{got[0], got[2]}, []answer{{7, []float32{1, 0, 1}, ""}, {9, []float32{0, 1, 0}, ""}}) {
		t.Errorf("got %v, %v", got, err)
	}
}

func TestEmbedKeepsEachRowInItsPlace(t *testing.T) {
	const rows, bad = 3 * maxPending, 2000
	var texts strings.Builder
	var want []byte
	for row := range rows {
		for i, word := range []string{"a ", "b ", "c "} {
			value := float32((row%7 + 1) >> i & 1)
			texts.WriteString(strings.Repeat(word, int(value)))
			if row == bad {
				texts.WriteString("\xff")
				value = float32(math.NaN())
			}
			want = binary.LittleEndian.AppendUint32(want, math.Float32bits(value))
		}
		texts.WriteString("\n")
	}
	out := filepath.Join(t.TempDir(), "out.npy")
	expect(t, exitBadRows, []string{"embed", wordModel(t), "-i", fileWith(t, "t.txt", texts.String()), "-o", out}, fmt.Sprint("line ", bad+1))
	got, err := os.ReadFile(out)
	if header, ok := strings.CutSuffix(string(got), string(want)); err != nil || !ok || !strings.Contains(header, fmt.Sprintf("(%d, 3", rows)) {
		t.Errorf("got %d bytes, %.100q, %v", len(got), got, err)
	}
}

// endlessLines counts the lines that have been read from it.
type endlessLines struct{ read atomic.Int64 }

func (e *endlessLines) Read(p []byte) (int, error) {
	e.read.Add(1)
	return copy(p, "a\n"), nil
}

func TestEmbedReadsOnlyALittleAhead(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	var in endlessLines
	answers, stdout := io.Pipe()
	code, model := make(chan int), wordModel(t)
	go func() {
		c := execute(ctx, []string{"embed", model}, &in, stdout, t.Output())
		stdout.Close()
		code <- c
	}()
	const wanted = 2 * maxPending
	lines := bufio.NewScanner(answers)
	for range wanted {
		lines.Scan()
	}
	// The output's buffer holds some 12,000 answers.
	if read := in.read.Load(); read < wanted || read > 20_000 {
		t.Errorf("%d lines were read for %d answers", read, wanted)
	}
	cancel()
	answers.Close()
	if got := <-code; got != exitInterrupted {
		t.Errorf("exit code %d", got)
	}
}

func TestEmbedKeepsTheOldOutputAfterAFailure(t *testing.T) {
	out := fileWith(t, "out.jsonl", "old")
	expect(t, exitFailure, []string{"embed", wordModel(t), "-i", fileWith(t, "t.csv", "text\na\n\"b\nc\n"), "-o", out}, "line 3", "quote")
	left, _ := os.ReadDir(filepath.Dir(out))
	if got, err := os.ReadFile(out); string(got) != "old" || len(left) != 1 {
		t.Errorf("got %q, %v, among %v", got, err, left)
	}
}
