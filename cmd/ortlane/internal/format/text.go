package format

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/encoding/unicode/utf32"
	"golang.org/x/text/transform"
)

// BufferSize is that of the readers and writers of files.
const BufferSize = 256 << 10

// ErrLongLine means that a line was skipped for its length.
var ErrLongLine = errors.New("the line is longer than the limit")

var otherFiles = []struct{ mark, cure string }{
	{"PK\x03\x04", "a ZIP archive, such as an .xlsx or .npz file; save the sheet as CSV, or unzip the arrays"},
	{"\xd0\xcf\x11\xe0", "an .xls workbook; save the sheet as CSV"},
	{"\x1f\x8b", "compressed; pipe it through gunzip"},
	{"PAR1\x15", "a Parquet file; convert it to JSON Lines or CSV"},
	{"\x93NUMPY", "a .npy file; give --input-format npy"},
}

// HasPrefix reports whether r begins with prefix. It waits for no byte past the first that differs.
func HasPrefix(r *bufio.Reader, prefix string) bool {
	for n := range len(prefix) {
		if head, _ := r.Peek(n + 1); string(head) != prefix[:n+1] {
			return false
		}
	}
	return true
}

// Buffered returns what r can give without waiting.
func Buffered(r *bufio.Reader) []byte {
	head, _ := r.Peek(r.Buffered())
	return head
}

// Text returns r as UTF-8 without a byte-order mark. A mark overrides enc, and nil means UTF-8.
// Invalid UTF-8 is passed on, so that it is refused only where it is used.
func Text(r *bufio.Reader, enc encoding.Encoding) (*bufio.Reader, error) {
	for _, other := range otherFiles {
		if HasPrefix(r, other.mark) {
			return nil, fmt.Errorf("the input is not text but %s", other.cure)
		}
	}
	switch head := Buffered(r); {
	case HasPrefix(r, "\xef\xbb\xbf"):
		_, _ = r.Discard(3) // they are buffered
		enc = nil
	case HasPrefix(r, "\xff\xfe\x00\x00"), HasPrefix(r, "\x00\x00\xfe\xff"):
		enc = utf32.UTF32(utf32.LittleEndian, utf32.ExpectBOM)
	case HasPrefix(r, "\xff\xfe"), HasPrefix(r, "\xfe\xff"):
		enc = unicode.UTF16(unicode.LittleEndian, unicode.ExpectBOM)
	case enc != nil || len(head) < 4:
	case head[0] != 0 && head[1] == 0 && head[3] == 0:
		enc = unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM)
	case head[0] == 0 && head[1] != 0 && head[2] == 0:
		enc = unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM)
	}
	if enc != nil && enc != unicode.UTF8 {
		r = bufio.NewReaderSize(transform.NewReader(r, enc.NewDecoder()), BufferSize)
	}
	return bufio.NewReaderSize(&lineEnds{r: r}, BufferSize), nil
}

// lineEnds turns CR LF, and the lone CR of a spreadsheet's "Macintosh" format, into LF.
type lineEnds struct {
	r       io.Reader
	afterCR bool
}

func (l *lineEnds) Read(p []byte) (int, error) {
	n, err := l.r.Read(p)
	if !l.afterCR && bytes.IndexByte(p[:n], '\r') < 0 {
		return n, err
	}
	kept := p[:0]
	for _, c := range p[:n] {
		if c == '\r' {
			kept = append(kept, '\n')
		} else if c != '\n' || !l.afterCR {
			kept = append(kept, c)
		}
		l.afterCR = c == '\r'
	}
	return len(kept), err
}

// AppendLine appends r's next line to dst, with its end. The last line needs no end.
func AppendLine(dst []byte, r *bufio.Reader, limit int) ([]byte, error) {
	for read := 0; ; {
		part, err := r.ReadSlice('\n')
		read += len(part)
		if read <= limit {
			dst = append(dst, part...)
		}
		switch {
		case errors.Is(err, bufio.ErrBufferFull):
		case err != nil && (read == 0 || !errors.Is(err, io.EOF)):
			return dst, err
		case read > limit:
			return dst, fmt.Errorf("%w of %d MiB", ErrLongLine, limit>>20)
		default:
			return dst, nil
		}
	}
}
