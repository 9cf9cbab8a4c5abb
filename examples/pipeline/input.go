package main

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/encoding/unicode/utf32"
	"golang.org/x/text/transform"
)

const maxLineBytes = 64 << 20

// lines yields the lines of a text file that are not blank.
func lines(file io.Reader, status *status) source {
	return func(ctx context.Context) iter.Seq2[string, error] {
		return func(yield func(string, error) bool) {
			// A read from a terminal cannot be cancelled, but one from this pipe can. The copying
			// goroutine ends when its read returns, or with the program.
			from, to := io.Pipe()
			defer from.Close()
			defer context.AfterFunc(ctx, func() { to.CloseWithError(ctx.Err()) })()
			go func() {
				_, err := io.Copy(to, file)
				to.CloseWithError(err)
			}()

			scanner := bufio.NewScanner(toUTF8(from))
			scanner.Buffer(nil, maxLineBytes)
			scanner.Split(splitLines())
			number, warned := 1, false
			for ; scanner.Scan() && scanner.Err() == nil; number++ {
				line := scanner.Text()
				if !warned && !utf8.ValidString(line) {
					warned = true
					status.Printf("Warning: line %d is not valid UTF-8. Such bytes are ignored, here and later: save the file as UTF-8 to keep them.", number)
				}
				if strings.TrimSpace(line) != "" && !yield(line, nil) {
					return
				}
			}
			if err := scanner.Err(); errors.Is(err, bufio.ErrTooLong) {
				yield("", fmt.Errorf("line %d is longer than %d MiB: -in takes one text a line", number, maxLineBytes>>20))
			} else if err != nil {
				yield("", err)
			}
		}
	}
}

// toUTF8 drops a byte order mark, and decodes the UTF-16 and UTF-32 that Windows programs write.
func toUTF8(r io.Reader) io.Reader {
	buffered := bufio.NewReader(r)
	head, _ := buffered.Peek(4) // the pipe repeats its error at the next read
	var unmarked transform.Transformer = transform.Nop
	switch {
	case len(head) < 4:
	case string(head) == "\xff\xfe\x00\x00" || string(head) == "\x00\x00\xfe\xff":
		return utf32.UTF32(utf32.LittleEndian, utf32.UseBOM).NewDecoder().Reader(buffered)
	case head[1] == 0 && head[3] == 0:
		unmarked = unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM).NewDecoder()
	case head[0] == 0 && head[2] == 0:
		unmarked = unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM).NewDecoder()
	}
	return transform.NewReader(buffered, unicode.BOMOverride(unmarked))
}

// splitLines ends a line at LF, CRLF or a lone CR.
func splitLines() bufio.SplitFunc {
	searched := 0 // or a long line would be searched from its start after every read
	return func(data []byte, atEOF bool) (int, []byte, error) {
		end := bytes.IndexAny(data[searched:], "\r\n")
		if end < 0 {
			if atEOF && len(data) > 0 {
				searched = 0
				return len(data), data, nil
			}
			searched = len(data)
			return 0, nil, nil
		}
		end += searched
		if string(data[end:]) == "\r" && !atEOF { // an LF may follow
			searched = end
			return 0, nil, nil
		}
		searched = 0
		if bytes.HasPrefix(data[end:], []byte("\r\n")) {
			return end + 2, data[:end], nil
		}
		return end + 1, data[:end], nil
	}
}
