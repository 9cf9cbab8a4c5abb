package tokenizer

import (
	"bytes"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"
)

func newNormalizers(config *component) ([]stage, error) {
	var stages []stage
	for _, c := range config.flatten() {
		switch c.Type {
		case "BertNormalizer":
			stages = append(stages, bertNormalizer(c)...)
		case "NFC":
			stages = append(stages, normalForm(norm.NFD, true))
		case "NFD":
			stages = append(stages, normalForm(norm.NFD, false))
		case "NFKC":
			stages = append(stages, normalForm(norm.NFKD, true))
		case "NFKD":
			stages = append(stages, normalForm(norm.NFKD, false))
		case "Lowercase":
			stages = append(stages, rewriting(lowercase))
		case "StripAccents":
			stages = append(stages, removing(mark))
		case "Strip":
			stages = append(stages, stripping(c.StripLeft, c.StripRight))
		case "Prepend":
			stages = append(stages, prepending(c.Prepend, func(alignedText) bool { return true }))
		case "Precompiled":
			charsmap, err := readCharsmap(c.Charsmap)
			if err != nil {
				return nil, err
			}
			stages = append(stages, rewriting(charsmap.normalize))
		case "Replace":
			match, err := c.Pattern.compile()
			if err != nil {
				return nil, err
			}
			stages = append(stages, replacing(match, c.Content))
		default:
			return nil, unsupported("normalizer", c.Type)
		}
	}
	return stages, nil
}

func bertNormalizer(c *component) []stage {
	stages := []stage{rewriting(func(w *worker, old alignedText) {
		for i, r := range string(old.bytes) {
			kind, from := classOf(r), old.origins[i]
			switch {
			case c.CleanText && kind&control != 0:
			case c.CleanText && kind&space != 0:
				w.nextText.appendRune(' ', from)
			case c.ChineseChars && kind&ideograph != 0:
				w.nextText.appendRune(' ', from)
				w.nextText.appendRune(r, from)
				w.nextText.appendRune(' ', from)
			default:
				w.nextText.appendRune(r, from)
			}
		}
	})}
	if valueOr(c.StripAccents, c.Lowercase) {
		stages = append(stages, normalForm(norm.NFD, false), removing(accent))
	}
	if c.Lowercase {
		stages = append(stages, rewriting(lowercase))
	}
	return stages
}

func lowercase(w *worker, old alignedText) {
	for i, r := range string(old.bytes) {
		switch {
		case r == 'İ': // the one letter whose lower case is two characters
			w.nextText.appendString("i\u0307", old.origins[i])
			continue
		case r >= 'A' && r <= 'Z':
			r += 'a' - 'A'
		case r >= utf8.RuneSelf:
			if lower, ok := lowerCase[r]; ok {
				r = lower
			}
		}
		w.nextText.appendRune(r, old.origins[i])
	}
}

func removing(unwanted class) stage {
	return rewriting(func(w *worker, old alignedText) {
		for at := 0; at < len(old.bytes); at += unwanted.run(old.bytes[at:]) {
			end := at + unwanted.runOutside(old.bytes[at:])
			w.nextText.append(old.slice(at, end))
			at = end
		}
	})
}

func stripping(left, right bool) stage {
	return rewriting(func(w *worker, old alignedText) {
		if left {
			old = old.slice(space.run(old.bytes), len(old.bytes))
		}
		if right {
			old = old.slice(0, len(bytes.TrimRightFunc(old.bytes, space.has)))
		}
		w.nextText.append(old)
	})
}

func prepending(prefix string, wanted func(alignedText) bool) stage {
	return rewriting(func(w *worker, old alignedText) {
		if wanted(old) {
			w.nextText.appendString(prefix, old.origins[0])
		}
		w.nextText.append(old)
	})
}

func replacing(match pattern, content string) stage {
	return rewriting(func(w *worker, old alignedText) {
		for at := 0; at < len(old.bytes); {
			start, end := match.find(old.bytes, at)
			w.nextText.append(old.slice(at, start))
			if start < end {
				w.nextText.appendString(content, old.origins[end-1])
			}
			at = end
		}
	})
}
