package wordpiece

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"encoding/json"
	"flag"
	"os"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/ortlane/ortlane/examples/pipeline/hub"
)

var expectedFile = flag.String("expected", "testdata/expected.jsonl", "the output of testdata/expected.py")

func must(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

func TestMatchesPython(t *testing.T) {
	file, err := os.Open(*expectedFile)
	must(t, err)
	defer file.Close()
	decoder := json.NewDecoder(file)
	var header struct {
		Model  string
		Limit  int
		Planes []string
	}
	must(t, decoder.Decode(&header))
	path, err := hub.File(t.Context(), header.Model, "tokenizer.json")
	must(t, err)
	tokenizer, err := Load(path)
	must(t, err)

	t.Run("texts", func(t *testing.T) {
		count := 0
		for ; decoder.More(); count++ {
			var want struct {
				Text string
				IDs  []int64
			}
			must(t, decoder.Decode(&want))
			if got := tokenizer.Encode(want.Text, header.Limit); !slices.Equal(got, want.IDs) {
				t.Errorf("Encode(%+q)\n got %v\nwant %v", want.Text, got, want.IDs)
			}
		}
		t.Logf("%d texts", count)
		if count == 0 {
			t.Error("the file holds no texts")
		}
	})
	t.Run("every code point", func(t *testing.T) {
		for plane := range rune(17) {
			var ids []byte
			for r := plane << 16; r < (plane+1)<<16; r++ {
				if !utf8.ValidRune(r) {
					continue
				}
				for _, id := range tokenizer.Encode("a"+string(r)+"b", header.Limit) {
					ids = binary.LittleEndian.AppendUint32(ids, uint32(id))
				}
			}
			if digest := sha256.Sum256(ids); hex.EncodeToString(digest[:]) != header.Planes[plane] {
				t.Errorf("plane %d differs", plane)
			}
		}
	})
}

const small = `{
	"added_tokens": [{"id": 2, "content": "[SEP]"}],
	"normalizer": {"type": "BertNormalizer", "clean_text": true, "lowercase": true, "strip_accents": null},
	"pre_tokenizer": {"type": "BertPreTokenizer"},
	"post_processor": {"type": "BertProcessing", "cls": ["[CLS]", 1], "sep": ["[SEP]", 2]},
	"model": {"type": "WordPiece", "unk_token": "[UNK]", "continuing_subword_prefix": "##", "max_input_chars_per_word": 9,
		"vocab": {"[UNK]": 0, "[CLS]": 1, "[SEP]": 2, "lane": 3, "##s": 4, "Lane": 5, "lané": 6}}
}`

func TestSettings(t *testing.T) {
	for _, c := range []struct {
		from, to, text string
		want           []int64
	}{
		{"", "", "Lanés la\xffne lanex", []int64{1, 3, 4, 3, 0, 2}},
		{"{", "\ufeff{", "lane", []int64{1, 3, 2}},
		{`"lowercase": true`, `"lowercase": false`, "Lanes lané", []int64{1, 5, 4, 6, 2}},
		{"null", "false", "Lané", []int64{1, 6, 2}},
		{`"clean_text": true`, `"clean_text": false`, "la\x00ne \xff", []int64{1, 0, 0, 2}},
		{`"post_processor"`, `"unused"`, "lane", []int64{3}},
	} {
		tokenizer, err := parse([]byte(strings.Replace(small, c.from, c.to, 1)))
		must(t, err)
		if got := tokenizer.Encode(c.text, 99); !slices.Equal(got, c.want) {
			t.Errorf("with %s, Encode(%q) = %v, want %v", c.to, c.text, got, c.want)
		}
	}
}

func TestRefusesWhatItWouldGetWrong(t *testing.T) {
	for _, c := range []struct{ from, to, want string }{
		{"{", "<html>", "not a tokenizer.json"},
		{`"WordPiece"`, `"BPE"`, `model "BPE"`},
		{`"BertNormalizer"`, `"NFKC"`, `normalizer "NFKC"`},
		{`"BertProcessing"`, `"ByteLevel"`, `post-processor "ByteLevel"`},
		{`"id": 2`, `"normalized": true`, `added token "[SEP]"`},
		{`"[UNK]": 0,`, "", "lacks its unknown token"},
	} {
		if _, err := parse([]byte(strings.Replace(small, c.from, c.to, 1))); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("with %s, got %v, want an error with %q", c.to, err, c.want)
		}
	}
}

// A limit only cuts, whatever the bytes.
func FuzzEncode(f *testing.F) {
	tokenizer, err := parse([]byte(small))
	must(f, err)
	f.Add("lanes[SEP]lanes, \xf0\x9f", uint8(3))
	f.Add("\xed\xa0\x80\xc0 lanesssss", uint8(0))
	f.Fuzz(func(t *testing.T, text string, keep uint8) {
		whole := tokenizer.Encode(text, 1<<30)
		want := append(slices.Clone(whole[:min(1+int(keep), len(whole)-1)]), 2)
		if got := tokenizer.Encode(text, int(keep)+2); !slices.Equal(got, want) {
			t.Errorf("got %v, want %v", got, want)
		}
	})
}
