package main

import (
	"bytes"
	"compress/gzip"
	"errors"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
)

func readLines(t *testing.T, r io.Reader) (texts []string, err error) {
	for text, err := range lines(r)(t.Context()) {
		if err != nil {
			return texts, err
		}
		texts = append(texts, text)
	}
	return texts, nil
}

func TestLinesOfEveryKindOfFile(t *testing.T) {
	want := []string{"café 🚀", " indented\t", strings.Repeat("long ", 1000), "last"}
	for name, enc := range map[string]encoding.Encoding{
		"UTF-8":             unicode.UTF8,
		"UTF-8 with BOM":    unicode.UTF8BOM,
		"UTF-16LE with BOM": unicode.UTF16(unicode.LittleEndian, unicode.UseBOM),
		"UTF-16BE with BOM": unicode.UTF16(unicode.BigEndian, unicode.UseBOM),
	} {
		for _, end := range []string{"\n", "\r\n", "\r", "\n\n \t\r\n"} {
			for _, last := range []string{"", end} {
				file, err := enc.NewEncoder().String(strings.Join(want, end) + last)
				must(t, err)
				got, err := readLines(t, strings.NewReader(file))
				if !slices.Equal(got, want) || err != nil {
					t.Errorf("%s with %q: got %.20q, %v", name, end, got, err)
				}
			}
		}
	}
}

func TestWhatIsNotTextIsRefused(t *testing.T) {
	var compressed bytes.Buffer
	w := gzip.NewWriter(&compressed)
	_, err := io.WriteString(w, "one\ntwo\n")
	must(t, errors.Join(err, w.Close()))
	for file, want := range map[string]struct {
		texts int
		says  string
	}{
		compressed.String():      {0, "gunzip"},
		"o\x00n\x00e\x00\n\x00":  {0, "iconv"},
		"one\r\n\r\ncaf\xe9\r\n": {1, "line 3 "},
	} {
		got, err := readLines(t, iotest.OneByteReader(strings.NewReader(file)))
		if len(got) != want.texts || err == nil || !strings.Contains(err.Error(), want.says) {
			t.Errorf("%q: got %q, %v", file, got, err)
		}
	}
}

func TestReadErrorYieldsNoHalfLine(t *testing.T) {
	broken := errors.New("broken")
	got, err := readLines(t, io.MultiReader(strings.NewReader("whole\nhal"), iotest.ErrReader(broken)))
	if !errors.Is(err, broken) || slices.Contains(got, "hal") {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestEndlessLineIsRefused(t *testing.T) {
	_, err := readLines(t, strings.NewReader("short\n"+strings.Repeat("x", maxLineBytes+1)))
	if err == nil || !strings.Contains(err.Error(), "line 2 is longer") {
		t.Errorf("got %v", err)
	}
}
