package sheet

import (
	"fmt"
	"regexp"
	"strings"

	"golang.org/x/text/width"

	"github.com/ortlane/ortlane/internal/element"
)

var (
	// Numbers with groups of thousands, or of India's lakhs, by their decimal mark.
	groupedWithPoint = regexp.MustCompile(`^[-+]?[1-9]\d{0,2}((,\d{2,3})*,\d{3}|( \d{3})+|('\d{3})+)(\.\d*)?$`)
	groupedWithComma = regexp.MustCompile(`^[-+]?[1-9]\d{0,2}((\.\d{3})+|( \d{3})+|('\d{3})+)(,\d*)?$`)
	plainNumber      = regexp.MustCompile(`^[-+]?((\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?|(?i:nan|inf|infinity))$`)

	typography = strings.NewReplacer("\u2212", "-", "\u00a0", " ", "\u202f", " ", "\u2009", " ", "\u2019", "'")
)

// readings returns a cell in Go's notation if its decimal mark is a point, and if it is a comma.
// Either is "" if the cell is no number that way.
func readings(cell string) (point, comma string) {
	cell = width.Narrow.String(typography.Replace(cell))
	// Accounts write a negative number as (1.5) or 1.5-.
	if inner, ok := strings.CutSuffix(cell, ")"); ok && strings.HasPrefix(inner, "(") {
		cell = "-" + inner[1:]
	} else if digits, ok := strings.CutSuffix(cell, "-"); ok {
		cell = "-" + digits
	}
	read := func(grouped *regexp.Regexp, mark, other string) string {
		switch {
		case plainNumber.MatchString(cell) && !strings.Contains(cell, other):
			return strings.Replace(cell, mark, ".", 1)
		case grouped.MatchString(cell):
			return strings.NewReplacer(other, "", " ", "", "'", "", mark, ".").Replace(cell)
		}
		return ""
	}
	return read(groupedWithPoint, ".", ","), read(groupedWithComma, ",", ".")
}

func isNumber(cell string) bool {
	point, comma := readings(cell)
	return point != "" || comma != ""
}

// notation knows a file's decimal mark, from the user or from numbers that can be read only one way.
type notation struct {
	given              rune // 0 if the user did not say
	pointByDefault     bool // the delimiter is not that of the countries with a decimal comma
	sawPoint, sawComma bool
	assumed            string // a number that was read with a point only by default
}

// isOpen reports whether nothing has shown the mark yet.
func (n *notation) isOpen() bool { return n.given == 0 && !n.sawPoint && !n.sawComma }

// misled reports whether the default has turned out to be wrong.
func (n *notation) misled() bool { return n.assumed != "" && n.sawComma && !n.sawPoint }

// simple returns a cell in Go's notation if it has at most one mark, which cannot be one of
// thousands. Nearly all cells are such, and need no regular expression.
func simple(cell string) (text string, mark byte, ok bool) {
	at := 0
	for i := range len(cell) {
		switch c := cell[i]; {
		case c == '.' || c == ',':
			if mark != 0 {
				return "", 0, false
			}
			mark, at = c, i
		case (c < '0' || c > '9') && c != '-' && c != '+' && c != 'e' && c != 'E':
			return "", 0, false
		}
	}
	if strings.HasSuffix(cell, "-") {
		return "", 0, false
	}
	if whole := strings.TrimLeft(cell[:at], "+-"); len(cell)-at == 4 && whole != "" && len(whole) <= 3 && whole[0] != '0' {
		return "", 0, false
	}
	if mark == ',' {
		cell = cell[:at] + "." + cell[at+1:]
	}
	return cell, mark, true
}

func (n *notation) learn(cell string) {
	if n.given != 0 {
		return
	}
	if _, mark, ok := simple(cell); !ok {
		point, comma := readings(cell)
		n.sawPoint, n.sawComma = n.sawPoint || point != "" && comma == "", n.sawComma || comma != "" && point == ""
	} else if mark == '.' && !n.sawPoint {
		n.sawPoint = isNumber(cell)
	} else if mark == ',' && !n.sawComma {
		n.sawComma = isNumber(cell)
	}
}

// plain returns a cell in Go's notation. What is no number comes back as it is.
func (n *notation) plain(cell string) (string, error) {
	if text, mark, ok := simple(cell); ok && (mark == 0 || n.given == 0 || n.given == rune(mark)) {
		return text, nil
	}
	point, comma := readings(cell)
	chosen := n.given
	switch {
	case point == "" && comma == "":
		return cell, nil
	case chosen != 0:
	case comma == "" || point == comma:
		chosen = '.'
	case point == "" || n.sawComma && !n.sawPoint:
		chosen = ','
	case n.sawPoint && !n.sawComma:
		chosen = '.'
	case n.isOpen() && n.pointByDefault && strings.Contains(cell, "."):
		chosen, n.assumed = '.', cell
	default:
		return "", fmt.Errorf("%s may mean %s or %s; give --decimal point or --decimal comma", element.Quote(cell), point, comma)
	}
	if chosen == ',' {
		point = comma
	}
	if point == "" {
		return "", fmt.Errorf("%s is not a number with the decimal mark %q", element.Quote(cell), chosen)
	}
	return point, nil
}
