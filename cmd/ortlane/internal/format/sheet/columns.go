package sheet

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/text/unicode/norm"

	"github.com/ortlane/ortlane/cmd/ortlane/internal/format"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// source says which columns make one input.
type source struct {
	spec    tensor.Spec
	columns []int
	shape   []int // nil if the one column holds JSON, or a scalar
	json    bool
}

// plan says what each column is for.
type plan struct {
	header  []string // nil if there is none
	width   int
	sources []source
	kept    []int // for each of Schema.Keep
	caveat  string
}

func (p *plan) describe(column int) string {
	if column < len(p.header) && p.header[column] != "" {
		return "column " + format.Quote(p.header[column])
	}
	return "column " + strconv.Itoa(column+1)
}

func fold(name string) string {
	return strings.ToLower(strings.Join(strings.FieldsFunc(norm.NFC.String(name), func(r rune) bool {
		return r == ' ' || r == '_' || r == '\u00a0' || r == '\n'
	}), "_"))
}

// find returns the column with a name, exactly or else apart from case and spaces, or -1.
func find(header []string, name string) (int, error) {
	for _, form := range []func(string) string{strings.TrimSpace, fold} {
		wanted := form(name)
		matches := func(cell string) bool { return form(cell) == wanted }
		if at := slices.IndexFunc(header, matches); at >= 0 {
			if slices.ContainsFunc(header[at+1:], matches) {
				return -1, fmt.Errorf("more than one column is named %s; rename the others", format.Quote(name))
			}
			return at, nil
		}
	}
	return -1, nil
}

// errMissing means that a line lacks a name, so it may be a title and not the header.
type errMissing struct{ error }

func findAll(header, names []string) ([]int, error) {
	columns := make([]int, len(names))
	for i, name := range names {
		var err error
		if columns[i], err = find(header, name); err != nil {
			return nil, err
		}
		if columns[i] < 0 {
			return nil, errMissing{fmt.Errorf("there is no column %s among %s", format.Quote(name), format.List(header))}
		}
	}
	return columns, nil
}

// numbered returns the columns such as x0, x_1 or x[2] in the order of their numbers, which must
// count up from 0 or 1.
func numbered(header []string, name string) []int {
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

// spread returns the source for a row whose elements are the given columns, if they fit.
func spread(schema format.Schema, spec tensor.Spec, columns []int) (source, bool) {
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
	return source{spec: spec, columns: columns, shape: shape}, err == nil && count == len(columns) && count > 0 && spec.Elem == nil
}

// planByHeader matches a header's names to the inputs.
func (r *Reader) planByHeader(header []string) (*plan, error) {
	p := &plan{header: header, width: len(header)}
	set, err := findAll(header, slices.Concat(r.schema.Keep, r.schema.Ignore))
	if err != nil {
		return nil, err
	}
	p.kept = set[:len(r.schema.Keep)]
	sole, isSole := r.schema.Sole()
	if r.options.Columns != nil {
		columns, err := findAll(header, r.options.Columns)
		if err != nil {
			return nil, err
		}
		s, ok := spread(r.schema, sole, columns)
		if !ok {
			return nil, fmt.Errorf("--columns names %d columns, which do not make a row of %v", len(columns), sole)
		}
		p.sources = []source{s}
		return p, nil
	}

	var features []int
	var names []string
	for column, name := range header {
		// A column without a name is a margin, or the index of a data frame.
		if name != "" && !slices.Contains(set, column) {
			features, names = append(features, column), append(names, name)
		}
	}
	for _, spec := range r.schema.Inputs {
		own, err := find(header, spec.Name)
		if err != nil {
			return nil, err
		}
		width := r.schema.RowWidth(spec)
		byNumber, numbersFit := spread(r.schema, spec, slices.DeleteFunc(numbered(header, spec.Name), func(c int) bool { return slices.Contains(set, c) }))
		inOrder, orderFits := spread(r.schema, spec, features)
		orderFits = orderFits && isSole && spec.Name == sole.Name
		switch {
		case own >= 0 && width == 1:
			p.sources = append(p.sources, source{spec: spec, columns: []int{own}, shape: r.schema.RowShape(spec)})
		case numbersFit:
			p.sources = append(p.sources, byNumber)
		case orderFits && (own < 0 || width > 1):
			p.sources = append(p.sources, inOrder)
			if len(names) > 1 {
				p.caveat = fmt.Sprintf("the model does not name its features, so they are taken in the file's order: %s; --columns sets the order", format.List(names))
			}
		case own >= 0:
			p.sources = append(p.sources, source{spec: spec, columns: []int{own}, json: true})
		case spec.Optional:
		case isSole:
			return nil, errMissing{fmt.Errorf("the %d columns %s do not make a row of %v; choose the features with --columns, or set others aside with --keep or --ignore", len(names), format.List(names), spec)}
		default:
			return nil, errMissing{fmt.Errorf("there is no column for the input %v among %s", spec, format.List(header))}
		}
	}
	return p, nil
}

// planByPosition gives all columns to the sole input. A fixed width overrides that of the first
// row, which may be a bad one.
func (r *Reader) planByPosition(width int) (*plan, error) {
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
	s, ok := spread(r.schema, sole, columns)
	if !ok {
		return nil, fmt.Errorf("%d columns do not make a row of %v; use JSON Lines or .npy", width, sole)
	}
	return &plan{width: width, sources: []source{s}}, nil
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
