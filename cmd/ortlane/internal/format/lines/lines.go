// Package lines reads plain text, one request a line.
package lines

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/ortlane/ortlane/cmd/ortlane/internal/format"
	"github.com/ortlane/ortlane/internal/element"
	"github.com/ortlane/ortlane/internal/jsontensor"
	"github.com/ortlane/ortlane/runtime/tensor"
)

const maxLineBytes = 64 << 20

// Options settles what a file leaves open.
type Options struct {
	// Certain takes the input for plain text even if it begins as JSON Lines or a table does.
	Certain bool
}

// Reader gives each line to the schema's sole input, and to the kept field of that name. A blank line
// is a request too, or the answers below it would shift, except among those that end the file.
type Reader struct {
	text    *bufio.Reader
	schema  format.Schema
	options Options

	line  int            // the last that was read
	blank int            // lines above next that are still to be returned
	next  *format.Record // read, and not yet returned
}

// NewReader returns a reader of text, which comes from [format.Text].
func NewReader(text *bufio.Reader, schema format.Schema, options Options) *Reader {
	return &Reader{text: text, schema: schema, options: options}
}

// Read implements [format.Reader].
func (r *Reader) Read() (format.Record, error) {
	for r.next == nil {
		if err := r.readLine(); err != nil {
			return format.Record{}, err
		}
	}
	if r.blank > 0 {
		r.blank--
		return r.record(r.line-1-r.blank, ""), nil
	}
	record := *r.next
	r.next = nil
	return record, nil
}

func (r *Reader) readLine() error {
	content, err := format.AppendLine(nil, r.text, maxLineBytes)
	r.line++
	if errors.Is(err, format.ErrLongLine) {
		r.next = &format.Record{Line: r.line, Err: err}
		return nil
	} else if err != nil {
		return err
	}
	// Joined files have marks between them, and DOS ends a file with Ctrl+Z.
	line := strings.TrimSuffix(strings.TrimSuffix(strings.TrimPrefix(string(content), "\ufeff"), "\n"), "\x1a")
	if strings.TrimSpace(line) == "" {
		r.blank++
		return nil
	}
	if r.line == r.blank+1 {
		if err := r.checkFirst(line); err != nil {
			return err
		}
	}
	r.next = new(r.record(r.line, line))
	return nil
}

var header = regexp.MustCompile(`(?i)^([\w ".-]*[,;\t])+"?text"?([,;\t][\w ".-]*)*$|^"?text"?([,;\t]"?\w[\w ".-]*)+$`)

// checkFirst refuses other formats, whose markup would silently become part of each text.
func (r *Reader) checkFirst(line string) error {
	switch trimmed := strings.TrimSpace(line); {
	case r.options.Certain:
	case trimmed[0] == '{' && json.Valid([]byte(trimmed)):
		return fmt.Errorf("line %d is JSON; give --input-format jsonl, or --input-format text to take whole lines", r.line)
	case header.MatchString(line):
		return fmt.Errorf("line %d looks like a table's header; give --input-format csv, or --input-format text to take whole lines", r.line)
	}
	return format.CheckText(line)
}

func (r *Reader) record(number int, line string) format.Record {
	b := element.NewBuilder(tensor.String, 0)
	if err := b.Text(line); err != nil {
		return format.Record{Line: number, Err: err}
	}
	input, _ := r.schema.Sole()
	record := format.Record{Line: number, Tensors: tensor.List{b.Tensor(input.Name, []int{1})}}
	if len(r.schema.Keep) > 0 {
		record.Kept = []format.Field{{Name: input.Name, JSON: string(jsontensor.AppendString(nil, line))}}
	}
	return record
}
