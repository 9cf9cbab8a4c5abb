// Package jsontensor reads and writes tensors as JSON.
package jsontensor

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/ortlane/ortlane/internal/element"
)

// The errors whose cure depends on where the text came from.
var (
	ErrEnds     = errors.New("the text ends")
	ErrEncoding = errors.New("not UTF-8")
)

// Scanner reads one JSON text. It is not encoding/json's, which refuses the bare NaN and
// Infinity that Python writes, and allocates for every number.
type Scanner struct {
	Text string
	At   int // the next byte
}

// Peek skips spaces and returns the next byte, or 0 at the end.
func (s *Scanner) Peek() byte {
	for ; s.At < len(s.Text); s.At++ {
		if c := s.Text[s.At]; c != ' ' && c != '\t' && c != '\n' && c != '\r' {
			return c
		}
	}
	return 0
}

// Take skips c if it comes next.
func (s *Scanner) Take(c byte) bool {
	if s.Peek() != c {
		return false
	}
	s.At++
	return true
}

// Expected returns the error for a text that does not go on with what.
func (s *Scanner) Expected(what string) error {
	s.Peek()
	if s.At == len(s.Text) {
		return fmt.Errorf("expected %s, but %w", what, ErrEnds)
	}
	return fmt.Errorf("expected %s at byte %d, got %s", what, s.At+1, element.Quote(strings.TrimSpace(s.Text[s.At:])))
}

// End returns an error if more than spaces is left.
func (s *Scanner) End() error {
	s.Peek()
	if s.At < len(s.Text) {
		return s.Expected("nothing more")
	}
	return nil
}

// List calls item at each item between the two brackets.
func (s *Scanner) List(opening, closing byte, item func() error) error {
	if !s.Take(opening) {
		return s.Expected(fmt.Sprintf("%q", opening))
	}
	for first := true; !s.Take(closing); first = false {
		if !first && !s.Take(',') {
			return s.Expected(fmt.Sprintf("',' or %q", closing))
		}
		if err := item(); err != nil {
			return err
		}
	}
	return nil
}

// Object calls member at each member's value.
func (s *Scanner) Object(member func(name string) error) error {
	return s.List('{', '}', func() error {
		name, err := s.Quoted()
		if err != nil {
			return err
		}
		if !s.Take(':') {
			return s.Expected("':'")
		}
		return member(name)
	})
}

// Quoted returns a string.
func (s *Scanner) Quoted() (string, error) {
	if !s.Take('"') {
		return "", s.Expected("a string in double quotes")
	}
	start, escaped := s.At-1, false
	for ; s.At < len(s.Text) && s.Text[s.At] != '"'; s.At++ {
		if s.Text[s.At] == '\\' && s.At+1 < len(s.Text) {
			escaped = true
			s.At++
		}
	}
	if !s.Take('"') {
		return "", s.Expected("a closing quote")
	}
	literal := s.Text[start:s.At]
	if !utf8.ValidString(literal) {
		return "", fmt.Errorf("the string at byte %d is %w", start+1, ErrEncoding)
	}
	if !escaped {
		return literal[1 : len(literal)-1], nil
	}
	var text string
	if err := json.Unmarshal([]byte(literal), &text); err != nil {
		return "", fmt.Errorf("the string at byte %d: %w", start+1, err)
	}
	return text, nil
}

// Word returns a number or a literal such as true.
func (s *Scanner) Word() (string, error) {
	s.Peek()
	start := s.At
	for ; s.At < len(s.Text); s.At++ {
		c := s.Text[s.At]
		if (c < '0' || c > '9') && c != '.' && c != '-' && c != '+' && (c|0x20 < 'a' || c|0x20 > 'z') {
			break
		}
	}
	if s.At == start {
		return "", s.Expected("a value")
	}
	return s.Text[start:s.At], nil
}

// TakeNull skips null if it comes next.
func (s *Scanner) TakeNull() bool {
	if s.Peek() != 'n' || !strings.HasPrefix(s.Text[s.At:], "null") {
		return false
	}
	s.At += len("null")
	return true
}

// Skip passes over any value. It checks its structure, but not its words.
func (s *Scanner) Skip() error { return s.skip(0) }

func (s *Scanner) skip(depth int) (err error) {
	switch opening := s.Peek(); {
	case depth > maxDepth:
		return errTooDeep
	case opening == '[':
		return s.List('[', ']', func() error { return s.skip(depth + 1) })
	case opening == '{':
		return s.Object(func(string) error { return s.skip(depth + 1) })
	case opening == '"':
		_, err = s.Quoted()
	default:
		_, err = s.Word()
	}
	return err
}

// CopyValue appends any value to dst, as strict JSON.
func (s *Scanner) CopyValue(dst []byte, depth int) ([]byte, error) {
	if depth > maxDepth {
		return nil, errTooDeep
	}
	opening, start := s.Peek(), len(dst)+1
	item := func(label []byte) (err error) {
		if len(dst) > start {
			dst = append(dst, ',')
		}
		dst, err = s.CopyValue(append(dst, label...), depth+1)
		return err
	}
	switch opening {
	case '[':
		dst = append(dst, '[')
		err := s.List('[', ']', func() error { return item(nil) })
		return append(dst, ']'), err
	case '{':
		dst = append(dst, '{')
		err := s.Object(func(name string) error { return item(append(AppendString(nil, name), ':')) })
		return append(dst, '}'), err
	case '"':
		text, err := s.Quoted()
		return AppendString(dst, text), err
	}
	switch word, err := s.Word(); {
	case err != nil:
		return nil, err
	case isNonFinite(word):
		return AppendString(dst, word), nil
	case !json.Valid([]byte(word)):
		return nil, fmt.Errorf("%s is not a JSON value", element.Quote(word))
	default:
		return append(dst, word...), nil
	}
}

func isNonFinite(text string) bool {
	switch strings.ToLower(strings.TrimLeft(text, "+-")) {
	case "nan", "inf", "infinity":
		return true
	}
	return false
}
