package sheet

import (
	"cmp"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"github.com/ortlane/ortlane/cmd/ortlane/internal/format"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// maxTitleLines is how far down the header may be.
const maxTitleLines = 50

// topLine is a line that may be a title, the header or the first row.
type topLine struct {
	number          int
	text            string
	delimiter       rune
	cells           []string // trimmed, without the empty ones at the end
	filled, numbers int
	padded          bool // there are spaces around its cells
}

// start reads down to the header or the first row, and no further, since a pipe may hold no more yet.
func (r *Reader) start() error {
	var titles []int
	var nearest topLine // the widest line that was not the header
	var whyNot error
	for len(titles) < maxTitleLines {
		line, err := r.readTopLine()
		if errors.Is(err, io.EOF) && whyNot != nil {
			break
		} else if err != nil {
			return err
		}
		isRow, err := r.isRow(line)
		if err != nil {
			return fmt.Errorf("line %d: %w", line.number, err)
		}
		switch {
		case isRow && whyNot != nil && nearest.filled >= max(line.filled, 2):
			return fmt.Errorf("line %d: %w", nearest.number, whyNot)
		case isRow:
			r.plan, err = r.planByPosition(len(line.cells))
		case r.isTitle(line):
			err = errMissing{fmt.Errorf("%s is not a header", format.Quote(strings.TrimSpace(line.text)))}
		default:
			r.plan, err = r.planByHeader(line.cells)
		}
		if errors.As(err, new(errMissing)) {
			titles = append(titles, line.number)
			if line.filled > nearest.filled {
				nearest, whyNot = line, err
			}
			continue
		} else if err != nil {
			return fmt.Errorf("line %d: %w", line.number, err)
		}
		if len(titles) > 0 {
			r.options.Note(fmt.Sprintf("the table starts at line %d; the text above it was skipped", line.number))
		}
		if r.plan.caveat != "" {
			r.options.Note(r.plan.caveat)
		}
		r.begin(line, isRow)
		return nil
	}
	return fmt.Errorf("line %d: %w", nearest.number, whyNot)
}

// isTitle spots a comment, and a lone cell that would else be the header of a row of any width.
func (r *Reader) isTitle(line topLine) bool {
	sole, ok := r.schema.Sole()
	if !ok || r.options.Header == HeaderPresent || line.filled > 1 || r.options.Columns != nil {
		return false
	}
	own, _ := find(line.cells, sole.Name) // one cell cannot be there twice
	return own < 0 && (r.schema.RowWidth(sole) < 0 || strings.HasPrefix(line.text, "#"))
}

// isRow reports whether the table starts at line without a header.
func (r *Reader) isRow(line topLine) (bool, error) {
	if r.options.Header != HeaderAuto {
		return r.options.Header == HeaderAbsent, nil
	}
	sole, ok := r.schema.Sole()
	if !ok || len(r.neededNames()) > 0 {
		return false, nil
	}
	own, _ := find(line.cells, sole.Name) // planByHeader reports the error
	counting := slices.DeleteFunc(slices.Clone(line.cells), func(cell string) bool { return cell == "" })
	for i, cell := range counting {
		if cell != strconv.Itoa(i) {
			counting = nil
			break
		}
	}
	_, fits := spread(r.schema, sole, make([]int, len(line.cells)))
	switch {
	case own >= 0 || numbered(line.cells, sole.Name) != nil:
		return false, nil
	case len(counting) > 1, sole.Type == tensor.String && fits: // data frames name columns 0, 1, 2…
		return false, fmt.Errorf("%s may be a header or a row; give --header yes or --header no", format.Quote(strings.TrimSpace(line.text)))
	}
	return line.numbers == line.filled || line.numbers > 0 && fits, nil
}

// readTopLine returns the next line that has a cell.
func (r *Reader) readTopLine() (topLine, error) {
	for {
		line := topLine{number: r.linesAbove + 1}
		for open := true; open; {
			part, err := format.AppendLine(nil, r.text, maxRecordBytes)
			if errors.Is(err, io.EOF) && line.text != "" || r.linesAbove-line.number > maxTitleLines {
				return line, fmt.Errorf("line %d: a quote is not closed", line.number)
			} else if err != nil {
				return line, err
			}
			r.linesAbove++
			line.text += string(part)
			line.delimiter = r.delimiterOf(line.text)
			open = strings.Count(line.text, `"`)%2 == 1 && (line.text[0] == '"' || strings.Contains(line.text, string(line.delimiter)+`"`))
		}
		if stated, ok := strings.CutPrefix(strings.ToLower(strings.Trim(line.text, "\"\n")), "sep="); ok && stated != "" {
			r.options.Delimiter = cmp.Or(r.options.Delimiter, []rune(stated)[0])
			continue
		}
		parser := newParser(strings.NewReader(line.text), line.delimiter)
		parser.LazyQuotes, parser.TrimLeadingSpace = true, line.delimiter != '\t' && line.delimiter != ' '
		cells, err := parser.Read()
		if err != nil && !errors.Is(err, io.EOF) {
			return line, fmt.Errorf("line %d: %w", line.number, err)
		}
		d := string(line.delimiter)
		line.padded = strings.Contains(line.text, d+" ") || strings.Contains(line.text, " "+d) || strings.HasSuffix(line.text, " \n") || line.text[0] == ' '
		for i, cell := range cells {
			cells[i] = strings.TrimSpace(cell)
			if cells[i] != "" {
				line.cells = cells[:i+1]
				line.filled++
			}
			if isNumber(cells[i]) || strings.EqualFold(cells[i], "true") || strings.EqualFold(cells[i], "false") {
				line.numbers++
			}
		}
		if line.filled > 0 {
			return line, nil
		}
	}
}

// delimiterOf prefers the delimiters that are least likely to be part of a cell.
func (r *Reader) delimiterOf(line string) rune {
	if r.options.Delimiter != 0 {
		return r.options.Delimiter
	}
	var unquoted strings.Builder
	for i, part := range strings.Split(line, `"`) {
		if i%2 == 0 {
			unquoted.WriteString(part)
		}
	}
	for _, d := range "\t;|" {
		if strings.ContainsRune(unquoted.String(), d) {
			return d
		}
	}
	sole, ok := r.schema.Sole()
	if r.options.Decimal == ',' && (!strings.Contains(unquoted.String(), ",") || ok && r.schema.RowWidth(sole) == 1 && isNumber(strings.TrimSpace(line))) {
		return ';' // a single column
	}
	return ','
}

func newParser(text io.Reader, delimiter rune) *csv.Reader {
	parser := csv.NewReader(text)
	parser.Comma, parser.FieldsPerRecord, parser.ReuseRecord = delimiter, -1, true
	return parser
}
