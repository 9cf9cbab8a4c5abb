package main

import (
	"errors"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/encoding/unicode/utf32"
)

func readLines(t *testing.T, r io.Reader) (texts []string, warnings string, err error) {
	var status strings.Builder
	for text, err := range lines(r, newStatus(&status))(t.Context()) {
		if err != nil {
			return texts, status.String(), err
		}
		texts = append(texts, text)
	}
	return texts, status.String(), nil
}

func TestLinesOfEveryKindOfFile(t *testing.T) {
	want := []string{"café 🚀", " indented\t", strings.Repeat("long ", 1000), "last"}
	for name, enc := range map[string]encoding.Encoding{
		"UTF-8":             unicode.UTF8,
		"UTF-8 with BOM":    unicode.UTF8BOM,
		"UTF-16LE with BOM": unicode.UTF16(unicode.LittleEndian, unicode.UseBOM),
		"UTF-16BE with BOM": unicode.UTF16(unicode.BigEndian, unicode.UseBOM),
		"UTF-16LE":          unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM),
		"UTF-16BE":          unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM),
		"UTF-32LE with BOM": utf32.UTF32(utf32.LittleEndian, utf32.UseBOM),
	} {
		for _, end := range []string{"\n", "\r\n", "\r", "\n\n \t\r\n"} {
			for _, last := range []string{"", end} {
				file, err := enc.NewEncoder().String(strings.Join(want, end) + last)
				must(t, err)
				got, warnings, err := readLines(t, strings.NewReader(file))
				if !slices.Equal(got, want) || warnings != "" || err != nil {
					t.Errorf("%s with %q: got %.20q, %q, %v", name, end, got, warnings, err)
				}
			}
		}
	}
}

func TestInvalidUTF8IsReportedOnceWithItsLine(t *testing.T) {
	got, warnings, err := readLines(t, iotest.OneByteReader(strings.NewReader("one\r\n\r\ncaf\xe9\r\n\xff\r\n")))
	if len(got) != 3 || err != nil || !strings.Contains(warnings, "line 3 ") || strings.Count(warnings, "\n") != 1 {
		t.Errorf("got %q, %q, %v", got, warnings, err)
	}
}

func TestReadErrorYieldsNoHalfLine(t *testing.T) {
	broken := errors.New("broken")
	got, _, err := readLines(t, io.MultiReader(strings.NewReader("whole\nhal"), iotest.ErrReader(broken)))
	if !errors.Is(err, broken) || slices.Contains(got, "hal") {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestEndlessLineIsRefused(t *testing.T) {
	_, _, err := readLines(t, strings.NewReader("short\n"+strings.Repeat("x", maxLineBytes+1)))
	if err == nil || !strings.Contains(err.Error(), "line 2 is longer") {
		t.Errorf("got %v", err)
	}
}
