package tokenizer

import (
	"bytes"
	"encoding/binary"
	"errors"
	"unicode/utf8"

	"github.com/clipperhouse/uax29/v2/graphemes"
)

// maxWholeGrapheme is the most bytes of a grapheme that is looked up as a whole.
const maxWholeGrapheme = 5

// A charsmap is SentencePiece's precompiled normalizer: a double-array trie from characters to their replacements.
type charsmap struct {
	units        []uint32
	replacements []byte // each ends with a zero
}

func readCharsmap(data []byte) (*charsmap, error) {
	const unitSize = 4
	if len(data) < unitSize || uint64(binary.LittleEndian.Uint32(data)) > uint64(len(data)-unitSize) {
		return nil, errors.New("the precompiled_charsmap is missing or cut short")
	}
	m := &charsmap{units: make([]uint32, binary.LittleEndian.Uint32(data)/unitSize)}
	for i := range m.units {
		m.units[i] = binary.LittleEndian.Uint32(data[unitSize*(i+1):])
	}
	m.replacements = data[unitSize*(len(m.units)+1):]
	return m, nil
}

// unit is zero outside the trie, where only a damaged file leads.
func (m *charsmap) unit(at uint32) uint32 {
	if uint64(at) >= uint64(len(m.units)) {
		return 0
	}
	return m.units[at]
}

// lookUp returns the replacement for the shortest key that text starts with.
func (m *charsmap) lookUp(text []byte) ([]byte, bool) {
	const isValue, hasValue, wideOffset = 1 << 31, 1 << 8, 1 << 9
	children := func(unit uint32) uint32 { return unit >> 10 << (unit & wideOffset >> 6) }
	at := children(m.unit(0))
	for _, b := range text {
		at ^= uint32(b)
		unit := m.unit(at)
		if b == 0 || unit&(isValue|0xFF) != uint32(b) {
			break
		}
		at ^= children(unit)
		if unit&hasValue != 0 {
			start := min(int(m.unit(at)&^isValue), len(m.replacements))
			replacement, _, _ := bytes.Cut(m.replacements[start:], []byte{0})
			return replacement, true
		}
	}
	return nil, false
}

func (m *charsmap) normalize(w *worker, old alignedText) {
	edits := w.edits[:0]
	for clusters := graphemes.FromBytes(old.bytes); clusters.Next(); {
		for rest, whole := clusters.Value(), true; len(rest) > 0; whole = false {
			r, size := utf8.DecodeRune(rest)
			if whole && size < len(rest) && len(rest) <= maxWholeGrapheme {
				if replacement, ok := m.lookUp(rest); ok {
					edits = appendReplacement(edits, rest, replacement)
					break
				}
			}
			if replacement, ok := m.lookUp(rest[:size]); ok {
				edits = appendReplacement(edits, rest[:size], replacement)
			} else {
				edits = append(edits, edit{char: r, replaces: 1})
			}
			rest = rest[size:]
		}
	}
	w.nextText.appendEdits(old, edits)
	w.edits = edits
}

// appendReplacement pairs new characters with old ones, and the last edit takes those left
// over. At the start of a text there may be no edit to take them, and then the offsets lag, as the reference's do.
func appendReplacement(edits []edit, old, replacement []byte) []edit {
	left := int32(utf8.RuneCount(old))
	for _, r := range string(replacement) {
		replaces := min(left, 1)
		edits = append(edits, edit{char: r, replaces: replaces})
		left -= replaces
	}
	if len(edits) > 0 {
		edits[len(edits)-1].replaces += left
	}
	return edits
}
