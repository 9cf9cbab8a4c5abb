package repository

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

// field is one value in protobuf's text format. The protobuf library reads that format only
// against a whole schema, or else drops unknown fields unseen, and those are the ones to report.
type field struct {
	path   string // such as "input.name"
	value  string
	line   int
	fields []field // of a message, whose value is ""
}

var pbtxtToken = regexp.MustCompile(`^(?:\s+|#[^\r\n]*|("(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*'|[\w.+-]+|[][{}<>:,;]))`)

const maxPbtxtDepth = 32

type pbtxtParser struct {
	rest  string
	token string // "" at the end
	line  int
	err   error
}

func parsePbtxt(text string) ([]field, error) {
	p := pbtxtParser{rest: text, line: 1}
	p.advance()
	fields := p.message("", "", 0)
	return fields, p.err
}

// advance returns the current token, and reads the next.
func (p *pbtxtParser) advance() string {
	current := p.token
	for p.token = ""; p.token == "" && p.rest != "" && p.err == nil; {
		match := pbtxtToken.FindStringSubmatch(p.rest)
		if match == nil {
			p.err = fmt.Errorf("line %d: cannot read %.20q; expected protobuf's text format, in UTF-8 with plain quotes", p.line, p.rest)
			break
		}
		p.token, p.rest, p.line = match[1], p.rest[len(match[0]):], p.line+strings.Count(match[0], "\n")
	}
	return current
}

func (p *pbtxtParser) take(token string) bool {
	if p.token != token {
		return false
	}
	p.advance()
	return true
}

func (p *pbtxtParser) expected(what string) {
	if p.err == nil && p.token == "" {
		p.err = fmt.Errorf("expected %s, but the file ends", what)
	} else if p.err == nil {
		p.err = fmt.Errorf("line %d: expected %s, got %.40q", p.line, what, p.token)
	}
}

func (p *pbtxtParser) atWord() bool {
	return p.token != "" && !strings.ContainsAny(p.token[:1], `[]{}<>:,;"'`)
}
func (p *pbtxtParser) atString() bool { return p.token != "" && strings.ContainsAny(p.token[:1], `"'`) }

func (p *pbtxtParser) message(prefix, closing string, depth int) (fields []field) {
	for p.err == nil && !p.take(closing) {
		if !p.atWord() {
			p.expected("a field's name")
		}
		path := prefix + p.advance()
		p.take(":")
		if !p.take("[") {
			fields = append(fields, p.value(path, depth))
		} else {
			for p.err == nil && !p.take("]") {
				fields = append(fields, p.value(path, depth))
				if !p.take(",") && p.token != "]" {
					p.expected("',' or ']'")
				}
			}
		}
		_ = p.take(",") || p.take(";")
	}
	return fields
}

func (p *pbtxtParser) value(path string, depth int) field {
	f := field{path: path, line: p.line}
	switch {
	case depth == maxPbtxtDepth || len(path) > 256:
		p.expected("less nesting and shorter names")
	case p.take("{"):
		f.fields = p.message(path+".", "}", depth+1)
	case p.take("<"):
		f.fields = p.message(path+".", ">", depth+1)
	case p.atWord():
		f.value = p.advance()
	case p.atString():
		var joined strings.Builder
		for p.atString() {
			quote, text := p.token[0], p.token[1:len(p.token)-1]
			for text != "" {
				r, multibyte, rest, err := strconv.UnquoteChar(text, quote)
				if err != nil {
					p.expected("a string with known escapes")
					return f
				}
				if multibyte {
					joined.WriteRune(r)
				} else {
					joined.WriteByte(byte(r))
				}
				text = rest
			}
			p.advance()
		}
		f.value = joined.String()
	default:
		p.expected("a value")
	}
	return f
}

// get returns the value of a message's field, or "".
func (f field) get(name string) string {
	for _, inner := range f.fields {
		if inner.path == f.path+"."+name {
			return inner.value
		}
	}
	return ""
}
