package jsonl

import (
	"encoding/json"
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/ortlane/ortlane/cmd/ortlane/internal/format"
)

// scanner reads the JSON of one line. It is not encoding/json's, which refuses the bare NaN and
// Infinity that Python writes, and allocates for every number.
type scanner struct {
	text string
	at   int
}

// peek skips spaces and returns the next byte, or 0 at the end.
func (s *scanner) peek() byte {
	for ; s.at < len(s.text); s.at++ {
		if c := s.text[s.at]; c != ' ' && c != '\t' && c != '\n' {
			return c
		}
	}
	return 0
}

func (s *scanner) take(c byte) bool {
	if s.peek() != c {
		return false
	}
	s.at++
	return true
}

func (s *scanner) expected(what string) error {
	s.peek()
	if s.at == len(s.text) {
		return fmt.Errorf("expected %s, but the line ends; each request must be whole on one line, as jq -c writes it", what)
	}
	return fmt.Errorf("expected %s at byte %d, got %s", what, s.at+1, format.Quote(strings.TrimSpace(s.text[s.at:])))
}

func (s *scanner) end() error {
	s.peek()
	if s.at < len(s.text) {
		return s.expected("nothing more")
	}
	return nil
}

// list calls item at each item between the two brackets.
func (s *scanner) list(opening, closing byte, item func() error) error {
	if !s.take(opening) {
		return s.expected(fmt.Sprintf("%q", opening))
	}
	for first := true; !s.take(closing); first = false {
		if !first && !s.take(',') {
			return s.expected(fmt.Sprintf("',' or %q", closing))
		}
		if err := item(); err != nil {
			return err
		}
	}
	return nil
}

// object calls member at each member's value.
func (s *scanner) object(member func(name string) error) error {
	return s.list('{', '}', func() error {
		name, err := s.quoted()
		if err != nil {
			return err
		}
		if !s.take(':') {
			return s.expected("':'")
		}
		return member(name)
	})
}

func (s *scanner) quoted() (string, error) {
	if !s.take('"') {
		return "", s.expected("a string in double quotes")
	}
	start, escaped := s.at-1, false
	for ; s.at < len(s.text) && s.text[s.at] != '"'; s.at++ {
		if s.text[s.at] == '\\' && s.at+1 < len(s.text) {
			escaped = true
			s.at++
		}
	}
	if !s.take('"') {
		return "", s.expected("a closing quote")
	}
	literal := s.text[start:s.at]
	if !utf8.ValidString(literal) {
		return "", fmt.Errorf("the string at byte %d is not UTF-8; save the file as UTF-8, or give its --encoding", start+1)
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

// word returns a number or a literal such as true.
func (s *scanner) word() (string, error) {
	s.peek()
	start := s.at
	for ; s.at < len(s.text); s.at++ {
		c := s.text[s.at]
		if (c < '0' || c > '9') && c != '.' && c != '-' && c != '+' && (c|0x20 < 'a' || c|0x20 > 'z') {
			break
		}
	}
	if s.at == start {
		return "", s.expected("a value")
	}
	return s.text[start:s.at], nil
}

func (s *scanner) takeNull() bool {
	if s.peek() != 'n' || !strings.HasPrefix(s.text[s.at:], "null") {
		return false
	}
	s.at += len("null")
	return true
}

// copyValue appends any value to dst, as strict JSON.
func (s *scanner) copyValue(dst []byte, depth int) ([]byte, error) {
	if depth > maxDepth {
		return nil, errTooDeep
	}
	opening, start := s.peek(), len(dst)+1
	item := func(label []byte) (err error) {
		if len(dst) > start {
			dst = append(dst, ',')
		}
		dst, err = s.copyValue(append(dst, label...), depth+1)
		return err
	}
	switch opening {
	case '[':
		dst = append(dst, '[')
		err := s.list('[', ']', func() error { return item(nil) })
		return append(dst, ']'), err
	case '{':
		dst = append(dst, '{')
		err := s.object(func(name string) error { return item(append(AppendString(nil, name), ':')) })
		return append(dst, '}'), err
	case '"':
		text, err := s.quoted()
		return AppendString(dst, text), err
	}
	switch word, err := s.word(); {
	case err != nil:
		return nil, err
	case isNonFinite(word):
		return AppendString(dst, word), nil
	case !json.Valid([]byte(word)):
		return nil, fmt.Errorf("%s is not a JSON value", format.Quote(word))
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
