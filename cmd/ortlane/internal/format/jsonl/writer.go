package jsonl

import (
	"bufio"
	"io"
	"strconv"

	"github.com/ortlane/ortlane/cmd/ortlane/internal/format"
	"github.com/ortlane/ortlane/internal/jsontensor"
)

// Writer writes a line for each record: its tensors, or its line number and its error.
type Writer struct {
	out  *bufio.Writer
	line []byte
}

// NewWriter returns a writer to out.
func NewWriter(out io.Writer) *Writer {
	return &Writer{out: bufio.NewWriterSize(out, format.BufferSize)}
}

// Write implements [format.Writer].
func (w *Writer) Write(record format.Record) error {
	line := w.line[:0]
	line = append(line, '{')
	for _, field := range record.Kept {
		line = append(appendName(line, field.Name), field.JSON...)
	}
	if record.Err != nil {
		line = strconv.AppendInt(appendName(line, "line"), int64(record.Line), 10)
		line = jsontensor.AppendString(appendName(line, "error"), record.Err.Error())
	}
	for _, t := range record.Tensors {
		line = jsontensor.AppendValue(appendName(line, t.Name()), t)
	}
	line = append(line, '}', '\n')
	w.line = line
	// Only whole lines go out, so that an interrupted stream does not end in the middle of one.
	if len(line) > w.out.Available() {
		if err := w.out.Flush(); err != nil {
			return err
		}
	}
	_, err := w.out.Write(line)
	return err
}

// Flush implements [format.Writer].
func (w *Writer) Flush() error { return w.out.Flush() }

// Finish implements [format.Writer].
func (w *Writer) Finish() error { return w.out.Flush() }

func appendName(dst []byte, name string) []byte {
	return append(jsontensor.AppendString(jsontensor.AppendComma(dst), name), ':')
}
