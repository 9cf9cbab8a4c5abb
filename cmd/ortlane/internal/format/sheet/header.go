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
	"github.com/ortlane/ortlane/cmd/ortlane/internal/format/table"
	"github.com/ortlane/ortlane/internal/element"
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

// mayHead reports whether l is wide enough to be the header of row. R writes no cell above its row names.
func (l topLine) mayHead(row topLine) bool {
	isComment := l.filled == 1 && strings.HasPrefix(l.text, "#")
	return !isComment && len(l.cells) >= len(row.cells)-1
}

func (r *Reader) skipLines() error {
	for ; r.linesAbove < r.options.SkipLines; r.linesAbove++ {
		if _, err := format.AppendLine(nil, r.text, maxRecordBytes); err != nil {
			return err
		}
	}
	return nil
}

// start reads down to the header or the first row, and no further, since a pipe may hold no more yet.
func (r *Reader) start() error {
	if err := r.skipLines(); err != nil {
		return err
	}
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
		headerMissed := func() error {
			return fmt.Errorf("line %d: %w; if that line is a title, give --skip-lines %d", nearest.number, whyNot, titles[len(titles)-1])
		}
		isRow, err := r.isRow(line)
		switch {
		case whyNot != nil && (isRow || 2*line.numbers >= line.filled) && nearest.mayHead(line):
			return headerMissed()
		case err != nil: // reported below
		case isRow:
			r.plan, err = r.planByPosition(len(line.cells))
		case r.isTitle(line):
			err = table.MissingError{Err: fmt.Errorf("%s is not a header", element.Quote(strings.TrimSpace(line.text)))}
		default:
			r.plan, err = table.Match(table.Header{Names: line.cells}, r.schema, r.options.Columns)
		}
		if errors.As(err, new(table.MissingError)) {
			titles = append(titles, line.number)
			if len(line.cells) > len(nearest.cells) {
				nearest, whyNot = line, err
			}
			continue
		} else if err != nil {
			return fmt.Errorf("line %d: %w", line.number, err)
		}
		// In a table of words, a row may hold the wanted name by chance.
		if r.schema.ByName && len(nearest.cells) >= len(line.cells) && nearest.mayHead(line) {
			return headerMissed()
		}
		if len(titles) > 0 {
			r.options.Note(fmt.Sprintf("the table starts at line %d; the text above it was skipped", line.number))
		}
		if r.plan.Caveat != "" {
			r.options.Note(r.plan.Caveat)
		}
		if !isRow || len(titles) > 0 {
			r.empty = nil // a margin above the table
		}
		r.begin(line, isRow)
		return nil
	}
	return fmt.Errorf("line %d: %w", nearest.number, whyNot)
}

// isTitle spots a comment, and a lone cell that would else be the header of a row of any width.
func (r *Reader) isTitle(line topLine) bool {
	sole, ok := r.schema.Sole()
	if !ok || r.options.Header == HeaderPresent || r.schema.ByName || line.filled > 1 || r.options.Columns != nil {
		return false
	}
	own, _ := table.Find(line.cells, sole.Name) // one cell cannot be there twice
	return own < 0 && (r.schema.RowWidth(sole) < 0 || strings.HasPrefix(line.text, "#"))
}

// isRow reports whether the table starts at line without a header.
func (r *Reader) isRow(line topLine) (bool, error) {
	if r.options.Header != HeaderAuto {
		return r.options.Header == HeaderAbsent, nil
	}
	sole, ok := r.schema.Sole()
	if !ok || r.schema.ByName || len(r.neededNames()) > 0 {
		return false, nil
	}
	own, _ := table.Find(line.cells, sole.Name) // table.Match reports the error
	counting := slices.DeleteFunc(slices.Clone(line.cells), func(cell string) bool { return cell == "" })
	for i, cell := range counting {
		if cell != strconv.Itoa(i) {
			counting = nil
			break
		}
	}
	_, fits := table.Spread(r.schema, sole, make([]int, len(line.cells)))
	isData := line.numbers == line.filled || line.numbers > 0 && fits
	switch {
	case own >= 0 || slices.ContainsFunc(line.cells, table.IsMadeUp) || table.Numbered(line.cells, sole.Name) != nil:
		return false, nil
	// Data frames name columns 0, 1, 2…, or by other numbers, and leave the cell above their index empty.
	case len(counting) > 1, isData && line.cells[0] == "", sole.Type == tensor.String && fits:
		return false, fmt.Errorf("%s may be a header or a row; give --header yes or --header no", element.Quote(strings.TrimSpace(line.text)))
	}
	return isData, nil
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
			if err := format.CheckText(string(part)); err != nil {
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
		if len(cells) > 1 || strings.Contains(line.text, `"`) {
			r.empty = append(r.empty, line.number)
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
	parser.Comma, parser.FieldsPerRecord = delimiter, -1
	return parser
}

// planByPosition gives all columns to the sole input. A fixed width overrides that of the first
// row, which may be a bad one.
func (r *Reader) planByPosition(width int) (*table.Plan, error) {
	sole, ok := r.schema.Sole()
	if !ok || len(r.schema.Keep)+len(r.schema.Ignore)+len(r.options.Columns) > 0 {
		return nil, fmt.Errorf("a header must name the columns %s", format.List(r.neededNames()))
	}
	if fixed := r.schema.RowWidth(sole); fixed > 0 && fixed <= maxRecordBytes {
		width = fixed
	}
	columns := make([]int, width)
	for i := range columns {
		columns[i] = i
	}
	s, ok := table.Spread(r.schema, sole, columns)
	if !ok {
		return nil, fmt.Errorf("%d columns do not make a row of %v; use JSON Lines or .npy", width, sole)
	}
	return &table.Plan{Width: width, Sources: []table.Source{s}}, nil
}

func (r *Reader) neededNames() []string {
	names := slices.Concat(r.options.Columns, r.schema.Keep, r.schema.Ignore)
	if required := r.schema.Required(); len(required) > 1 {
		for _, spec := range required {
			names = append(names, spec.Name)
		}
	}
	return names
}
