package format

import (
	"bufio"
	"errors"
	"io"
	"strings"
	"testing"
	"testing/iotest"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/encoding/unicode"
)

func TestEncodingsAndLineEnds(t *testing.T) {
	const want = "a,Zürich\n\nb,€\n"
	for name, c := range map[string]struct{ saved, given encoding.Encoding }{
		"utf-8":             {unicode.UTF8, nil},
		"a mark overrides":  {unicode.UTF8BOM, charmap.Windows1252},
		"utf-16":            {unicode.UTF16(unicode.LittleEndian, unicode.UseBOM), nil},
		"utf-16 big-endian": {unicode.UTF16(unicode.BigEndian, unicode.UseBOM), nil},
		"utf-16 unmarked":   {unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM), unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM)},
		"windows-1252":      {charmap.Windows1252, charmap.Windows1252},
	} {
		for _, end := range []string{"\n", "\r\n", "\r", "\r\r\n"} {
			saved, _ := c.saved.NewEncoder().String(strings.ReplaceAll(want, "\n", end))
			text, err := Text(bufio.NewReader(iotest.OneByteReader(strings.NewReader(saved))), c.given)
			if err != nil {
				t.Fatal(err)
			}
			if got, err := io.ReadAll(text); string(got) != want || err != nil {
				t.Errorf("%s with %q: got %q, %v", name, end, got, err)
			}
		}
	}
}

func TestALongLineIsSkippedAlone(t *testing.T) {
	r := bufio.NewReaderSize(strings.NewReader(strings.Repeat("x", 100)+"\nshort"), 16)
	if kept, err := AppendLine(nil, r, 40); !errors.Is(err, ErrLongLine) || len(kept) > 40 {
		t.Errorf("kept %d bytes, with %v", len(kept), err)
	}
	if got, err := AppendLine(nil, r, 40); string(got) != "short" || err != nil {
		t.Errorf("got %q, %v", got, err)
	}
}
