package tokenizer

import (
	"cmp"
	"errors"
	"slices"
	"unicode/utf8"
)

// newPreTokenizers also reports whether the model takes words as bytes.
func newPreTokenizers(config *component) (stages []stage, byteLevel bool, err error) {
	for _, c := range config.flatten() {
		if byteLevel {
			return nil, false, unsupported("pre-tokenizer", c.Type+" after ByteLevel")
		}
		more, err := newPreTokenizer(c)
		if err != nil {
			return nil, false, err
		}
		stages, byteLevel = append(stages, more...), c.Type == "ByteLevel"
	}
	return stages, byteLevel, nil
}

func newPreTokenizer(c *component) ([]stage, error) {
	how := cmp.Or(c.Behavior, isolated)
	if !slices.Contains([]behavior{removed, isolated, mergedWithPrevious, mergedWithNext, contiguous}, how) {
		return nil, unsupported("split behavior", string(how))
	}
	switch c.Type {
	case "BertPreTokenizer":
		return []stage{splitAt(space.run, removed, false), splitAt(punctuation.one, isolated, false)}, nil
	case "WhitespaceSplit":
		return []stage{splitAt(space.run, removed, false)}, nil
	case "Whitespace":
		return []stage{splitAt(wordOrSymbols, removed, true)}, nil
	case "Punctuation":
		return []stage{splitAt(punctuation.one, how, false)}, nil
	case "Digits":
		if c.IndividualDigits {
			return []stage{splitAt(digit.one, isolated, false)}, nil
		}
		return []stage{splitAt(digit.run, isolated, false)}, nil
	case "Split":
		match, err := c.Pattern.compile()
		return []stage{splitAt(match, how, c.Invert)}, err
	case "Metaspace":
		return metaspace(c)
	case "ByteLevel":
		var stages []stage
		if valueOr(c.AddPrefixSpace, true) {
			stages = append(stages, prepending(" ", func(text alignedText) bool { return text.bytes[0] != ' ' }))
		}
		if valueOr(c.UseRegex, true) {
			stages = append(stages, splitAt(gpt2Word, isolated, false))
		}
		return stages, nil
	}
	return nil, unsupported("pre-tokenizer", c.Type)
}

func metaspace(c *component) ([]stage, error) {
	scheme, err := c.metaspaceScheme()
	if err != nil {
		return nil, err
	}
	stages := []stage{replacing(literal(" "), c.Replacement)}
	if scheme != "never" {
		stages = append(stages, prepending(c.Replacement, func(text alignedText) bool {
			return !hasPrefix(text.bytes, c.Replacement) && (scheme == "always" || text.origins[0].start == 0)
		}))
	}
	if valueOr(c.Split, true) {
		stages = append(stages, splitAt(literal(c.Replacement), mergedWithNext, false))
	}
	return stages, nil
}

// metaspaceScheme checks a Metaspace and says which pieces get a space in front: always, first or never.
func (c *component) metaspaceScheme() (string, error) {
	scheme := cmp.Or(c.PrependScheme, "always")
	switch {
	case utf8.RuneCountInString(c.Replacement) != 1:
		return "", errors.New("the replacement of Metaspace must be one character")
	case scheme != "always" && scheme != "first" && scheme != "never":
		return "", unsupported("prepend_scheme", scheme)
	case !valueOr(c.AddPrefixSpace, true):
		return "never", nil
	}
	return scheme, nil
}

// A behavior says what becomes of the delimiters at which a text is split.
type behavior string

const (
	removed            behavior = "Removed"
	isolated           behavior = "Isolated"
	mergedWithPrevious behavior = "MergedWithPrevious"
	mergedWithNext     behavior = "MergedWithNext"
	contiguous         behavior = "Contiguous"
)

// joins reports whether two neighboring parts stay in one piece, given which of them are delimiters.
func (b behavior) joins(previous, next bool) bool {
	switch b {
	case mergedWithPrevious:
		return !previous && next
	case mergedWithNext:
		return previous && !next
	case contiguous:
		return previous == next
	}
	return false
}

// splitAt returns a stage whose delimiters are the pattern's matches or, if inverted, the text between them.
func splitAt(match pattern, how behavior, invert bool) stage {
	return splitting(func(out []piece, text alignedText, p piece) []piece {
		previous := false
		add := func(start, end int, delimiter bool) {
			switch {
			case start == end:
				return
			case delimiter && how == removed:
			case start > p.start && how.joins(previous, delimiter):
				out[len(out)-1].end = end
			default:
				out = appendText(out, start, end)
			}
			previous = delimiter
		}
		for at := p.start; at < p.end; {
			start, end := match.find(text.bytes[:p.end], at)
			add(at, start, invert)
			add(start, end, !invert)
			at = end
		}
		return out
	})
}
