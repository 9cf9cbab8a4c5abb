// Package table holds what CSV and Parquet share: which columns make an input, and which rows an answer makes.
package table

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/text/unicode/norm"

	"github.com/ortlane/ortlane/cmd/ortlane/internal/format"
	"github.com/ortlane/ortlane/internal/element"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// Source says which columns make one input.
type Source struct {
	Spec    tensor.Spec
	Columns []int
	Shape   []int // nil for an Array, or a scalar
	Array   bool  // one column holds all of the input
}

// Plan says what each column is for.
type Plan struct {
	Header  []string // nil if there is none
	Width   int
	Sources []Source
	Kept    []int  // for each of Schema.Keep
	Caveat  string // what was assumed
}

// Header is what a file says of its columns.
type Header struct {
	Names   []string
	Arrays  []int // the columns that are known to hold arrays
	Indexes []int // the columns that are known to be a data frame's index
}

var madeUpName = regexp.MustCompile(`^(Unnamed: \d+(\.\d+|_level_\d+)?|__index_level_\d+__|__null_dask_index__|\.\.\.\d+)$`)

// IsMadeUp reports whether name is what a data frame calls a column that has none, such as its index.
func IsMadeUp(name string) bool { return madeUpName.MatchString(name) }

// labelsRows reports whether name is a usual one for a column of row numbers or keys.
func labelsRows(name string) bool {
	return slices.Contains([]string{"index", "idx", "level_0", "id", "row", "rowid", "row_id", "row_nr", "#"}, fold(name))
}

// Describe names a column for a message.
func (p *Plan) Describe(column int) string {
	if column < len(p.Header) && p.Header[column] != "" {
		return "column " + element.Quote(p.Header[column])
	}
	return "column " + strconv.Itoa(column+1)
}

func fold(name string) string {
	return strings.ToLower(strings.Join(strings.FieldsFunc(norm.NFC.String(name), func(r rune) bool {
		return r == ' ' || r == '_' || r == '\u00a0' || r == '\n'
	}), "_"))
}

// Find returns the column with a name, exactly or else apart from case and spaces, or -1.
func Find(header []string, name string) (int, error) {
	for _, form := range []func(string) string{strings.TrimSpace, fold} {
		wanted := form(name)
		matches := func(cell string) bool { return form(cell) == wanted }
		if at := slices.IndexFunc(header, matches); at >= 0 {
			if slices.ContainsFunc(header[at+1:], matches) {
				return -1, fmt.Errorf("more than one column is named %s; rename the others", element.Quote(name))
			}
			return at, nil
		}
	}
	return -1, nil
}

// MissingError means that a line lacks a name, so it may be a title and not the header.
type MissingError struct{ Err error }

func (e MissingError) Error() string { return e.Err.Error() }

func findAll(header, names []string) ([]int, error) {
	columns := make([]int, len(names))
	for i, name := range names {
		var err error
		if columns[i], err = Find(header, name); err != nil {
			return nil, err
		}
		if columns[i] < 0 {
			return nil, MissingError{fmt.Errorf("there is no column %s among %s", element.Quote(name), format.List(header))}
		}
	}
	return columns, nil
}

// Numbered returns the columns such as x0, x_1 or x[2] in the order of their numbers, which must
// count up from 0 or 1.
func Numbered(header []string, name string) []int {
	byNumber, name := map[int]int{}, fold(name)
	for column, cell := range header {
		suffix, ok := strings.CutPrefix(fold(cell), name)
		if number, err := strconv.ParseUint(strings.Trim(suffix, "_.[]"), 10, 31); ok && err == nil {
			if _, twice := byNumber[int(number)]; twice {
				return nil
			}
			byNumber[int(number)] = column
		}
	}
	first := 1
	if _, ok := byNumber[0]; ok {
		first = 0
	}
	var columns []int
	for i := range len(byNumber) {
		column, ok := byNumber[first+i]
		if !ok {
			return nil
		}
		columns = append(columns, column)
	}
	return columns
}

// Spread returns the source for a row whose elements are the given columns, if they fit.
func Spread(schema format.Schema, spec tensor.Spec, columns []int) (Source, bool) {
	shape := schema.RowShape(spec)
	if spec.AnyRank {
		shape = []int{1, -1}
	}
	if free := slices.Index(shape, -1); free >= 0 {
		shape[free] = 1
		if rest, err := tensor.Count(shape); err == nil && rest > 0 {
			shape[free] = len(columns) / rest
		}
	}
	count, err := tensor.Count(shape)
	return Source{Spec: spec, Columns: columns, Shape: shape}, err == nil && count == len(columns) && count > 0 && spec.Elem == nil
}

// Match finds the inputs among a table's columns. chosen, if not nil, names those of the sole input.
func Match(h Header, schema format.Schema, chosen []string) (*Plan, error) {
	header := h.Names
	fit := func(spec tensor.Spec, columns []int) (Source, bool) {
		if len(columns) == 1 && slices.Contains(h.Arrays, columns[0]) {
			return Source{Spec: spec, Columns: columns, Array: true}, true
		}
		return Spread(schema, spec, columns)
	}
	p := &Plan{Header: header, Width: len(header)}
	set, err := findAll(header, slices.Concat(schema.Keep, schema.Ignore))
	if err != nil {
		return nil, err
	}
	p.Kept = set[:len(schema.Keep)]
	sole, isSole := schema.Sole()
	if chosen != nil {
		columns, err := findAll(header, chosen)
		if err != nil {
			return nil, err
		}
		s, ok := fit(sole, columns)
		if !ok {
			return nil, fmt.Errorf("--columns names %d columns, which do not make a row of %v", len(columns), sole)
		}
		p.Sources = []Source{s}
		return p, nil
	}

	var features []int
	var names []string
	for column, name := range header {
		// A column without a name is a margin, or the index of a data frame.
		if name != "" && !IsMadeUp(name) && !slices.Contains(h.Indexes, column) && !slices.Contains(set, column) {
			features, names = append(features, column), append(names, name)
		}
	}
	for _, spec := range schema.Inputs {
		own, err := Find(header, spec.Name)
		if err != nil {
			return nil, err
		}
		if own < 0 && schema.ByName {
			return nil, MissingError{fmt.Errorf("there is no column %s among %s; name the right one in --columns", element.Quote(spec.Name), format.List(header))}
		}
		width := schema.RowWidth(spec)
		byNumber, numbersFit := Spread(schema, spec, slices.DeleteFunc(Numbered(header, spec.Name), func(c int) bool { return slices.Contains(set, c) }))
		inOrder, orderFits := fit(spec, features)
		orderFits = orderFits && isSole && spec.Name == sole.Name
		switch {
		case slices.Contains(h.Arrays, own):
			p.Sources = append(p.Sources, Source{Spec: spec, Columns: []int{own}, Array: true})
		case own >= 0 && width == 1:
			p.Sources = append(p.Sources, Source{Spec: spec, Columns: []int{own}, Shape: schema.RowShape(spec)})
		case numbersFit:
			p.Sources = append(p.Sources, byNumber)
		case orderFits && (own < 0 || width > 1):
			if at := slices.IndexFunc(names, labelsRows); at >= 0 {
				return nil, fmt.Errorf("the column %s may label the rows or be a feature of %v; set it aside with --keep or --ignore, or list the features in --columns", element.Quote(names[at]), spec)
			}
			p.Sources = append(p.Sources, inOrder)
			if len(names) > 1 {
				p.Caveat = fmt.Sprintf("the model does not name its features, so they are taken in the file's order: %s; --columns sets the order", format.List(names))
			}
		case own >= 0:
			p.Sources = append(p.Sources, Source{Spec: spec, Columns: []int{own}, Array: true})
		case spec.Optional:
		case isSole:
			return nil, MissingError{fmt.Errorf("the %d columns %s do not make a row of %v; choose the features with --columns, or set others aside with --keep or --ignore", len(names), format.List(names), spec)}
		default:
			return nil, MissingError{fmt.Errorf("there is no column for the input %v among %s", spec, format.List(header))}
		}
	}
	return p, nil
}
