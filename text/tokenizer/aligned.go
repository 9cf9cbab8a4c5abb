package tokenizer

import (
	"slices"
	"unicode/utf8"
)

// An alignedText is valid UTF-8 that knows where in the original text each of its bytes came from.
type alignedText struct {
	bytes   []byte
	origins []origin
}

// An origin is a character of the original text. It is small because there is one for each byte.
type origin struct{ start, end uint32 }

// set makes t the original text, with U+FFFD for each byte that is not UTF-8.
func (t *alignedText) set(text string) {
	t.reset(len(text))
	for i := 0; i < len(text); {
		r, size := utf8.DecodeRuneInString(text[i:])
		t.appendRune(r, origin{uint32(i), uint32(i + size)})
		i += size
	}
}

// reset empties t and makes room for size bytes.
func (t *alignedText) reset(size int) {
	t.bytes, t.origins = slices.Grow(t.bytes[:0], size), slices.Grow(t.origins[:0], size)
}

func (t alignedText) slice(start, end int) alignedText {
	return alignedText{t.bytes[start:end], t.origins[start:end]}
}

// source returns the part of the original text that t.bytes[start:end] came from.
func (t alignedText) source(start, end int) Span {
	return Span{int(t.origins[start].start), int(t.origins[end-1].end)}
}

func (t *alignedText) append(other alignedText) {
	t.bytes = append(t.bytes, other.bytes...)
	t.origins = append(t.origins, other.origins...)
}

func (t *alignedText) appendRune(r rune, from origin) {
	t.bytes = utf8.AppendRune(t.bytes, r)
	t.align(from)
}

func (t *alignedText) appendString(s string, from origin) {
	t.bytes = append(t.bytes, s...)
	t.align(from)
}

func (t *alignedText) align(from origin) {
	for len(t.origins) < len(t.bytes) {
		t.origins = append(t.origins, from)
	}
}

// An edit is one character of a rewritten text.
type edit struct {
	char     rune
	replaces int32 // how many characters of the old text; 0 for an insertion
	order    uint8 // its canonical combining class, where that matters
}

// appendEdits appends old as the edits rewrite it. A character has the origin of the first
// one that it replaces, and an inserted one has that of the last one replaced before it.
func (t *alignedText) appendEdits(old alignedText, edits []edit) {
	at := 0
	for _, e := range edits {
		from := at
		if e.replaces == 0 {
			from--
		}
		t.appendRune(e.char, old.origins[min(max(from, 0), len(old.origins)-1)])
		for range e.replaces {
			_, size := utf8.DecodeRune(old.bytes[at:])
			at += size
		}
	}
}
