package format

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"strings"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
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
	{"PAR1\x15", "a Parquet file; give --input-format parquet"},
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

// Text returns r as UTF-8 without a byte-order mark. A mark overrides enc, and nil means UTF-8.
// Invalid UTF-8 is passed on, so that it is refused only where it is used.
func Text(r *bufio.Reader, enc encoding.Encoding) (*bufio.Reader, error) {
	for _, other := range otherFiles {
		if HasPrefix(r, other.mark) {
			return nil, fmt.Errorf("the input is not text but %s", other.cure)
		}
	}
	var unmarked transform.Transformer = transform.Nop
	if enc != nil && enc != unicode.UTF8 {
		unmarked = enc.NewDecoder()
	}
	return bufio.NewReaderSize(transform.NewReader(r, transform.Chain(unicode.BOMOverride(unmarked), lineEnds{})), BufferSize), nil
}

// CheckText refuses a line at the top of a file that has NUL bytes, which would else give a baffling error.
func CheckText(line string) error {
	if strings.Contains(line, "\x00") {
		return errors.New("the text has NUL bytes; save it as UTF-8, or give its --encoding, such as utf-16le")
	}
	return nil
}

// lineEnds turns into LF a CR LF, the lone CR of a spreadsheet's "Macintosh" format, and the
// CR CR LF that Python's csv module leaves on Windows.
type lineEnds struct{ transform.NopResetter }

func (lineEnds) Transform(dst, src []byte, atEOF bool) (written, read int, _ error) {
	for ; read < len(src); written++ {
		c, size := src[read], 1
		if c == '\r' {
			c = '\n'
			switch rest := src[read:]; {
			case bytes.HasPrefix(rest, []byte("\r\r\n")):
				size = 3
			case bytes.HasPrefix(rest, []byte("\r\n")):
				size = 2
			case !atEOF && (len(rest) == 1 || string(rest) == "\r\r"):
				return written, read, transform.ErrShortSrc
			}
		}
		if written == len(dst) {
			return written, read, transform.ErrShortDst
		}
		dst[written], read = c, read+size
	}
	return written, read, nil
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
