package tokenizer

import (
	"bytes"
	"unicode/utf8"
)

// A pattern returns the length of its match at the start of a text that is not empty, or 0.
type pattern func(text []byte) int

// find returns the first match from at, or an empty one at the end of the text.
func (p pattern) find(text []byte, at int) (start, end int) {
	for at < len(text) {
		if n := p(text[at:]); n > 0 {
			return at, at + n
		}
		_, size := utf8.DecodeRune(text[at:])
		at += size
	}
	return at, at
}

type patternConfig struct{ String, Regex string }

func (c patternConfig) compile() (pattern, error) {
	if c.String != "" {
		return literal(c.String), nil
	}
	if p, ok := expressions[c.Regex]; ok {
		return p, nil
	}
	return nil, unsupported("regular expression", c.Regex)
}

// expressions holds the regular expressions that we know, written out by hand:
// package regexp has no look-ahead, and its classes are not the reference's.
var expressions = map[string]pattern{
	`'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+`:                                          gpt2Word,
	`(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+`:      gpt4Word(1),
	`(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+`: gpt4Word(3),

	`\s+`:   space.run,
	` {2,}`: severalSpaces,
}

func literal(s string) pattern {
	return func(text []byte) int {
		if text[0] != s[0] || !hasPrefix(text, s) {
			return 0
		}
		return len(s)
	}
}

func hasPrefix(text []byte, prefix string) bool {
	return len(text) >= len(prefix) && string(text[:len(prefix)]) == prefix
}

func severalSpaces(text []byte) int {
	if !hasPrefix(text, "  ") {
		return 0
	}
	return len(text) - len(bytes.TrimLeft(text, " "))
}

// wordOrSymbols is \w+|[^\w\s]+.
func wordOrSymbols(text []byte) int {
	return max(wordPart.run(text), (wordPart | space).runOutside(text))
}

// gpt2Word is the pattern of GPT-2, RoBERTa and SmolLM2.
func gpt2Word(text []byte) int {
	if n := contraction(text, bytes.Equal); n > 0 {
		return n
	}
	at := optionalSpace(text)
	r, _ := utf8.DecodeRune(text[at:])
	switch kind := classOf(r); {
	case at == len(text) || kind&space != 0:
		return spacesBeforeWord(text)
	case kind&letter != 0:
		return at + letter.run(text[at:])
	case kind&number != 0:
		return at + number.run(text[at:])
	}
	return at + symbols(text[at:])
}

// gpt4Word is the pattern of Qwen2 and Llama 3, which differ in how many digits make a word.
func gpt4Word(maxDigits int) pattern {
	return func(text []byte) int {
		if n := contraction(text, bytes.EqualFold); n > 0 {
			return n
		}
		r, size := utf8.DecodeRune(text)
		if number.has(r) {
			for range maxDigits - 1 {
				size += number.one(text[size:])
			}
			return size
		}
		if r != '\r' && r != '\n' {
			if n := letter.run(text[size:]); n > 0 || letter.has(r) {
				return size + n
			}
		}
		at := optionalSpace(text)
		if n := symbols(text[at:]); n > 0 {
			return len(text) - len(bytes.TrimLeft(text[at+n:], "\r\n"))
		}
		if last := bytes.LastIndexAny(text[:space.run(text)], "\r\n"); last >= 0 {
			return last + 1
		}
		return spacesBeforeWord(text)
	}
}

var contractions = bytes.Fields([]byte("s t re ve m ll d"))

// contraction is 's|'t|'re|'ve|'m|'ll|'d.
func contraction(text []byte, equal func(a, b []byte) bool) int {
	if text[0] != '\'' {
		return 0
	}
	for _, ending := range contractions {
		end := 1
		for range ending {
			_, size := utf8.DecodeRune(text[end:])
			end += size
		}
		if equal(text[1:end], ending) {
			return end
		}
	}
	return 0
}

func optionalSpace(text []byte) int {
	if text[0] == ' ' {
		return 1
	}
	return 0
}

// symbols is [^\s\p{L}\p{N}]+.
func symbols(text []byte) int { return (space | letter | number).runOutside(text) }

// spacesBeforeWord is \s+(?!\S)|\s+, which leaves the last of several spaces to the next word.
func spacesBeforeWord(text []byte) int {
	n := space.run(text)
	_, last := utf8.DecodeLastRune(text[:n])
	if n == len(text) || n == last {
		return n
	}
	return n - last
}
