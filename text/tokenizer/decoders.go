package tokenizer

import (
	"strconv"
	"strings"
	"unicode/utf8"
)

// A decoderStage starts one of the file's decoders on a new text. The step passes its tokens to emit.
type decoderStage func(emit func(string)) decoderStep

type decoderStep struct {
	push func(token string)
	// flush, where a step has one, emits what it holds. Unless it is final, an incomplete character stays.
	flush func(final bool)
}

const replacementChar = string(utf8.RuneError)

func newDecoderStages(config *component) ([]decoderStage, error) {
	if config == nil {
		return []decoderStage{mapping(spaceBetween)}, nil
	}
	var stages []decoderStage
	fused := false // what passes is no longer tokens, but parts of one text
	for _, c := range config.flatten() {
		switch {
		case c.Type == "Fuse":
			fused = true
		case c.Type == "Strip" && c.Stop == 0:
			stages = append(stages, stripStart(c.Content, c.Start, fused))
		case c.Type == "Strip":
			return nil, unsupported("decoder", "Strip with a stop")
		case fused:
			return nil, unsupported("decoder", c.Type+" after tokens are fused")
		case c.Type == "ByteLevel":
			stages, fused = append(stages, decodeByteLevel), true
		case c.Type == "ByteFallback":
			stages = append(stages, decodeByteFallback)
		case c.Type == "WordPiece":
			stages = append(stages, decodeWordPiece(c.Prefix, c.Cleanup))
		case c.Type == "Metaspace":
			scheme, err := c.metaspaceScheme()
			if err != nil {
				return nil, err
			}
			stages = append(stages, decodeMetaspace(c.Replacement, scheme != "never"))
		case c.Type == "Replace" && c.Pattern.String != "":
			stages = append(stages, mapping(func(token string, _ bool) string {
				return strings.ReplaceAll(token, c.Pattern.String, c.Content)
			}))
		case c.Type == "Replace":
			return nil, unsupported("decoder", "Replace with a regular expression")
		default:
			return nil, unsupported("decoder", c.Type)
		}
	}
	return stages, nil
}

// mapping returns a stage that changes each token by itself.
func mapping(change func(token string, first bool) string) decoderStage {
	return func(emit func(string)) decoderStep {
		first := true
		return decoderStep{push: func(token string) {
			emit(change(token, first))
			first = false
		}}
	}
}

func spaceBetween(token string, first bool) string {
	if first {
		return token
	}
	return " " + token
}

// cleanups apply in this order, to each token with its space.
var cleanups = [][2]string{
	{" .", "."}, {" ?", "?"}, {" !", "!"}, {" ,", ","}, {" ' ", "'"}, {" n't", "n't"},
	{" 'm", "'m"}, {" do not", " don't"}, {" 's", "'s"}, {" 've", "'ve"}, {" 're", "'re"},
}

func decodeWordPiece(prefix string, cleanup bool) decoderStage {
	return mapping(func(token string, first bool) string {
		if rest, ok := strings.CutPrefix(token, prefix); ok && !first {
			token = rest
		} else {
			token = spaceBetween(token, first)
		}
		if cleanup {
			for _, c := range cleanups {
				token = strings.ReplaceAll(token, c[0], c[1])
			}
		}
		return token
	})
}

func decodeMetaspace(replacement string, prepended bool) decoderStage {
	return mapping(func(token string, first bool) string {
		if first && prepended {
			return strings.ReplaceAll(token, replacement, "")
		}
		return strings.ReplaceAll(token, replacement, " ")
	})
}

// stripStart removes content up to count times from the start of each token, or of the whole text if it is fused.
func stripStart(content string, count int, fused bool) decoderStage {
	return func(emit func(string)) decoderStep {
		left := count
		return decoderStep{push: func(token string) {
			for ; left > 0 && content != "" && strings.HasPrefix(token, content); left-- {
				token = token[len(content):]
			}
			if !fused {
				left = count
			} else if token != "" {
				left = 0
			}
			emit(token)
		}}
	}
}

// decodeByteLevel gives one U+FFFD for each stray byte or unfinished character.
func decodeByteLevel(emit func(string)) decoderStep {
	var held []byte
	flush := func(final bool) {
		end := settledBytes(held, final)
		for text := held[:end]; len(text) > 0; {
			valid := validPrefix(text)
			emit(string(text[:valid]))
			text = text[valid:]
			if len(text) > 0 {
				emit(replacementChar)
				bad := 1
				for bad < len(text) && !utf8.FullRune(text[:bad+1]) {
					bad++
				}
				text = text[bad:]
			}
		}
		held = append(held[:0], held[end:]...)
	}
	return decoderStep{flush: flush, push: func(token string) {
		held = appendUnspelled(held, token)
		flush(false)
	}}
}

// decodeByteFallback reads tokens such as <0x0A>. One bad byte turns every byte of its run
// into U+FFFD, as in the reference, so nothing can be emitted before the run ends.
func decodeByteFallback(emit func(string)) decoderStep {
	var held []byte
	flush := func(final bool) {
		end := settledBytes(held, final)
		if !utf8.Valid(held[:end]) {
			for range end {
				emit(replacementChar)
			}
		} else if end > 0 {
			emit(string(held[:end]))
		}
		held = append(held[:0], held[end:]...)
	}
	return decoderStep{flush: flush, push: func(token string) {
		if len(token) == len("<0x00>") && strings.HasPrefix(token, "<0x") && strings.HasSuffix(token, ">") {
			if b, err := strconv.ParseUint(token[3:5], 16, 8); err == nil {
				held = append(held, byte(b))
				return
			}
		}
		flush(true)
		emit(token)
	}}
}

// settledBytes returns the length of text, less an incomplete last character if more may follow.
func settledBytes(text []byte, final bool) int {
	for at := max(len(text)-utf8.UTFMax+1, 0); at < len(text) && !final; at++ {
		if !utf8.FullRune(text[at:]) {
			return at
		}
	}
	return len(text)
}

func validPrefix(text []byte) int {
	at := 0
	for at < len(text) {
		r, size := utf8.DecodeRune(text[at:])
		if r == utf8.RuneError && size == 1 {
			break
		}
		at += size
	}
	return at
}
