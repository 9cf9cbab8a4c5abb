package text

import (
	"cmp"
	"slices"
	"strings"

	"github.com/ortlane/ortlane/text/tokenizer"
)

// ending turns a generation's ids into text, and says where it ends.
type ending struct {
	decoder     *tokenizer.Decoder
	stopTokens  []int64
	stopStrings stopStrings
	left        int    // tokens
	limit       Finish // what ends it when none are left
}

func (g *Generator) newEnding(prompt []int64, opts GenerateOptions) *ending {
	e := &ending{
		decoder: g.tokenizer.NewDecoder(prompt), stopTokens: opts.StopTokens, stopStrings: stopStrings{stops: opts.Stop},
		left: cmp.Or(opts.MaxTokens, DefaultMaxTokens), limit: FinishMaxTokens,
	}
	if e.stopTokens == nil {
		e.stopTokens = g.settings.stopTokens
	}
	for _, stop := range opts.Stop { // A special token has no text in which to find its string.
		if id, ok := g.tokenizer.TokenID(stop); ok && g.tokenizer.IsSpecial(id) {
			e.stopTokens = append(slices.Clip(e.stopTokens), id)
		}
	}
	// The last token needs no place in the context, since the model never reads it.
	if length := g.contextLength(); length > 0 && length-len(prompt)+1 < e.left {
		e.left, e.limit = length-len(prompt)+1, FinishContextLength
	}
	return e
}

func (e *ending) next(id int64) Token {
	token := Token{ID: id}
	if slices.Contains(e.stopTokens, id) {
		token.Finish = FinishStopToken
	} else {
		token.Text = e.decoder.Next(id)
	}
	e.left--
	if e.left <= 0 {
		token.Finish = cmp.Or(token.Finish, e.limit)
	}
	if token.Finish != "" {
		token.Text += e.decoder.Flush()
	}
	var found bool
	token.Text, found = e.stopStrings.pass(token.Text)
	if found {
		token.Finish = FinishStopString
	} else if token.Finish != "" {
		token.Text += e.stopStrings.held
	}
	return token
}

// stopStrings finds the first of some strings in a text that comes in pieces.
type stopStrings struct {
	stops []string
	held  string // the end of the text so far, with which a stop string starts
}

// pass returns the text that is now known to come before any stop string. The first of those is the
// one that ends first, so that it does not matter how the text is cut into pieces.
func (s *stopStrings) pass(piece string) (settled string, found bool) {
	text := s.held + piece
	start, end := len(text), len(text)
	for _, stop := range s.stops {
		if at := strings.Index(text[:end], stop); at >= 0 && (at+len(stop) < end || at < start) {
			start, end, found = at, at+len(stop), true
		}
	}
	if found {
		return text[:start], true
	}
	start = 0
	for start < len(text) && !slices.ContainsFunc(s.stops, func(stop string) bool { return strings.HasPrefix(stop, text[start:]) }) {
		start++
	}
	s.held = text[start:]
	return text[:start], false
}
