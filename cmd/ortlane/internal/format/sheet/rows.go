package sheet

import (
	"encoding/csv"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// How far below a number such as 1,234 another may show what it means. The bounds are counted in
// the text, so that the answer is the same however that arrives.
const maxAheadRows, maxAheadBytes = 10_000, 16 << 20

// row is the cells of one request.
type row struct {
	line, bytes int
	blankAbove  int // lines without a character, which the parser passes over
	cells       []string
	err         error // this row's own fault
	fatal       error // the end of the text, or why the rest cannot be read
}

func (r *Reader) parseRow() row {
	r.budget.N = maxRecordBytes
	start := r.parser.InputOffset()
	cells, err := r.parser.Read()
	next := row{bytes: int(r.parser.InputOffset() - start)}
	lines := 1
	switch syntax, isSyntax := errors.AsType[*csv.ParseError](err); {
	case isSyntax && syntax.Line > syntax.StartLine:
		// Where the next row starts is anyone's guess.
		return row{fatal: fmt.Errorf(`line %d: a quote is not closed properly by line %d; write a quote inside a quoted cell as ""`, r.linesAbove+syntax.StartLine, r.linesAbove+syntax.Line)}
	case r.budget.N <= 0:
		return row{fatal: fmt.Errorf("a row is longer than the limit of %d MiB", maxRecordBytes>>20)}
	case isSyntax:
		next.line, next.err = syntax.StartLine, fmt.Errorf(`%w; put the cell in quotes, and write a quote inside it as ""`, syntax.Err)
	case err != nil:
		return row{fatal: err}
	default:
		next.line, _ = r.parser.FieldPos(0)
		next.cells = cells
		for _, cell := range cells {
			lines += strings.Count(cell, "\n")
		}
	}
	next.line += r.linesAbove
	next.blankAbove, r.lastLine = next.line-r.lastLine-1, next.line+lines-1
	return next
}

func (r *Reader) push() {
	next := r.parseRow()
	r.ahead, r.aheadBytes = append(r.ahead, next), r.aheadBytes+next.bytes
	if r.notation.isOpen() && next.cells != nil && r.checkWidth(next.cells) == nil {
		r.learn(next.cells)
	}
}

func (r *Reader) pop() row {
	next := r.ahead[0]
	r.ahead[0] = row{}
	r.ahead, r.aheadBytes = r.ahead[1:], r.aheadBytes-next.bytes
	return next
}

// lookAhead parses rows until one shows the decimal mark.
func (r *Reader) lookAhead() {
	for r.notation.isOpen() && len(r.ahead) < maxAheadRows && r.aheadBytes < maxAheadBytes {
		if len(r.ahead) > 0 && r.ahead[len(r.ahead)-1].fatal != nil {
			return
		}
		r.push()
	}
}

// nextRow returns the next request. A row of empty cells is one, or the answers below it would
// shift, except among those that spreadsheets leave below a table.
func (r *Reader) nextRow() row {
	for {
		if len(r.ahead) == 0 {
			r.push()
		}
		next := &r.ahead[0]
		// In a table of one column, that is how an empty cell looks.
		for ; r.plan.Width == 1 && next.blankAbove > 0; next.blankAbove-- {
			r.empty = append(r.empty, next.line-next.blankAbove)
		}
		switch {
		case next.fatal != nil:
			return *next
		case next.err == nil && !slices.ContainsFunc(next.cells, isFilled) && !r.isAllMissing(next.cells):
			if len(next.cells) > 1 || r.plan.Width == 1 {
				r.empty = append(r.empty, next.line)
			}
			r.pop()
		case len(r.empty) > 0:
			line := r.empty[0]
			r.empty = r.empty[1:]
			return row{line: line, cells: make([]string, r.plan.Width)}
		default:
			return r.pop()
		}
	}
}

// isAllMissing reports whether a row of empty cells is a request even at the end of the table.
func (r *Reader) isAllMissing(cells []string) bool {
	return r.schema.MissingAsNaN && len(cells) >= r.plan.Width && (len(cells) > 1 || cells[0] == "")
}
