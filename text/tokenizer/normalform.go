package tokenizer

import (
	"cmp"
	"slices"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"
	"golang.org/x/text/unicode/rangetable"
)

// The reference normalizes by Unicode 9, and leaves newer characters alone.
var unicode9 = rangetable.Assigned("9.0.0")

// normalForm returns the stage for a Unicode normal form. It asks package norm about single
// characters only: on a whole text, norm gives no offsets and breaks up long runs of marks.
func normalForm(decomposition norm.Form, composed bool) stage {
	return rewriting(func(w *worker, old alignedText) {
		if !slices.ContainsFunc(old.bytes, func(b byte) bool { return b >= utf8.RuneSelf }) {
			w.nextText.append(old)
			return
		}
		w.edits = decompose(w.edits[:0], old.bytes, decomposition)
		sortMarks(w.edits)
		if composed {
			w.edits = compose(w.edits)
		}
		w.nextText.appendEdits(old, w.edits)
	})
}

func decompose(edits []edit, text []byte, form norm.Form) []edit {
	var buffer []byte
	for at, r := range string(text) {
		if r < utf8.RuneSelf {
			edits = append(edits, edit{char: r, replaces: 1})
			continue
		}
		properties := form.Properties(text[at:])
		parts := properties.Decomposition()
		if r >= '가' && r <= '힣' { // Hangul syllables are not in the table
			buffer = form.Append(buffer[:0], text[at:at+properties.Size()]...)
			parts = buffer
		}
		switch {
		case parts == nil && properties.CCC() == 0, !unicode.Is(unicode9, r):
			edits = append(edits, edit{char: r, replaces: 1})
		case parts == nil:
			edits = append(edits, edit{r, 1, properties.CCC()})
		default:
			first := len(edits)
			for i, part := range string(parts) {
				edits = append(edits, edit{part, 0, form.Properties(parts[i:]).CCC()})
			}
			edits[first].replaces = 1
		}
	}
	return edits
}

// sortMarks puts each run of combining marks in canonical order.
func sortMarks(edits []edit) {
	for start := 0; start < len(edits); start++ {
		end := start
		for end < len(edits) && edits[end].order != 0 {
			end++
		}
		if end > start+1 {
			slices.SortStableFunc(edits[start:end], func(a, b edit) int { return cmp.Compare(a.order, b.order) })
		}
		start = end
	}
}

// compose joins, in place, each character to the last starter unless one between them blocks it.
func compose(edits []edit) []edit {
	out, starter := edits[:0], none
	for _, e := range edits {
		if starter != none && (starter == len(out)-1 || out[len(out)-1].order < e.order) {
			if joined, ok := composePair(out[starter].char, e.char); ok {
				out[starter].char = joined
				out[starter].replaces += e.replaces
				continue
			}
		}
		if e.order == 0 {
			starter = len(out)
		}
		out = append(out, e)
	}
	return out
}

func composePair(a, b rune) (rune, bool) {
	if b < utf8.RuneSelf || norm.NFC.PropertiesString(string(b)).BoundaryBefore() {
		return 0, false
	}
	joined := norm.NFC.String(string(a) + string(b))
	r, size := utf8.DecodeRuneInString(joined)
	return r, size == len(joined) && unicode.Is(unicode9, r)
}
