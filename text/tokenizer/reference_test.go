package tokenizer_test

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"flag"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"go.uber.org/goleak"

	"github.com/ortlane/ortlane/text/tokenizer"
)

var referenceFolder = flag.String("reference", "testdata/reference", "a folder that testdata/reference.py wrote")

func TestMain(m *testing.M) {
	if err := flag.Set("rapid.seed", "1"); err != nil {
		panic(err)
	}
	goleak.VerifyTestMain(m)
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func names(t testing.TB) []string {
	t.Helper()
	paths, err := filepath.Glob(filepath.Join(*referenceFolder, "*.jsonl.gz"))
	if len(paths) == 0 {
		t.Fatal("no reference files in", *referenceFolder, err)
	}
	for i, path := range paths {
		paths[i] = strings.TrimSuffix(filepath.Base(path), ".jsonl.gz")
	}
	return paths
}

// open returns a tokenizer.json, and the cases that follow it.
func open(t testing.TB, name string) (file json.RawMessage, cases *json.Decoder) {
	t.Helper()
	f, err := os.Open(filepath.Join(*referenceFolder, name+".jsonl.gz"))
	check(t, err)
	t.Cleanup(func() { f.Close() })
	unzipped, err := gzip.NewReader(f)
	check(t, err)
	cases = json.NewDecoder(unzipped)
	check(t, cases.Decode(&file))
	return file, cases
}

func load(t testing.TB, name string) *tokenizer.Tokenizer {
	t.Helper()
	file, _ := open(t, name)
	tok, err := tokenizer.Parse(file)
	check(t, err)
	return tok
}

// A referenceCase without texts only decodes.
type referenceCase struct {
	Options      tokenizer.Options
	Texts        []string
	IDs, TypeIDs []int64
	CharOffsets  [][2]int
	Special      []int
	Sources      []int // of a pair, the text that each token is from
	Truncated    bool
	Decoded      string
}

func TestResultsEqualPythons(t *testing.T) {
	for _, name := range names(t) {
		t.Run(name, func(t *testing.T) {
			file, cases := open(t, name)
			tok, err := tokenizer.Parse(file)
			check(t, err)
			precompiled := bytes.Contains(file, []byte(`"Precompiled"`))
			count, wrong, lagging := 0, 0, 0
			for ; cases.More(); count++ {
				var want referenceCase
				check(t, cases.Decode(&want))
				got := want.redo(tok.With(want.Options))
				if precompiled && want.mayLag() && !slices.Equal(got.CharOffsets, want.CharOffsets) {
					lagging++
					got.CharOffsets = want.CharOffsets
				}
				if !reflect.DeepEqual(got, want) {
					wrong++
					if wrong <= 3 {
						t.Errorf("\n got %#v\nwant %#v", got, want)
					}
				}
			}
			t.Logf("%d of %d cases differ, and %d more in offsets that lag in Python", wrong, count, lagging)
			if count == 0 {
				t.Error("no cases")
			}
		})
	}
}

var leadingControl = regexp.MustCompile(`(^|>\s*)[\x01-\x08\x0b\x0e-\x1f\x7f\x8f\x9f]`)

// mayLag reports whether the case is the difference in offsets that the package's documentation describes.
func (c referenceCase) mayLag() bool {
	return c.Options.TruncateLeft && c.Truncated && slices.ContainsFunc(c.Texts, leadingControl.MatchString)
}

// redo returns the case with our results in place of Python's.
func (c referenceCase) redo(tok *tokenizer.Tokenizer) referenceCase {
	c.Decoded = tok.Decode(c.IDs)
	var e tokenizer.Encoding
	switch len(c.Texts) {
	case 0:
		return c
	case 1:
		e = tok.Encode(c.Texts[0])
	default:
		e = tok.EncodePair(c.Texts[0], c.Texts[1])
	}
	same := slices.Equal(c.IDs, e.IDs)
	c.IDs, c.TypeIDs, c.Truncated = e.IDs, e.TypeIDs, e.Truncated
	if !same {
		return c
	}
	c.Special, c.CharOffsets = make([]int, len(e.IDs)), make([][2]int, len(e.IDs))
	for i, span := range e.Offsets {
		text := c.Texts[0]
		if e.Special[i] {
			c.Special[i] = 1
		} else if i < len(c.Sources) {
			text = c.Texts[c.Sources[i]]
		}
		c.CharOffsets[i] = [2]int{utf8.RuneCountInString(text[:span.Start]), utf8.RuneCountInString(text[:span.End])}
	}
	return c
}
