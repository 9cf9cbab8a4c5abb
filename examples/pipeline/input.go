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
	"golang.org/x/text/transform"
)

const maxLineBytes = 64 << 20

// lines yields the lines of a text file that are not blank.
func lines(file io.Reader) source {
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

			scanner := bufio.NewScanner(transform.NewReader(from, unicode.BOMOverride(transform.Nop)))
			scanner.Buffer(nil, maxLineBytes)
			scanner.Split(splitLines())
			number := 1
			for ; scanner.Scan() && scanner.Err() == nil; number++ {
				line := scanner.Text()
				if !utf8.ValidString(line) || strings.Contains(line, "\x00") {
					yield("", fmt.Errorf("line %d is not UTF-8 text: pipe a compressed file through gunzip, and another encoding through iconv, to -in -", number))
					return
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
