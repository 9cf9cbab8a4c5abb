package tokenizer

import "unicode/utf8"

// Byte-level vocabularies spell each byte as a character: itself if it is visible in Latin-1,
// and otherwise the next free one from U+0100. byteOfChar has none for other characters.
var charOfByte, byteOfChar = func() (chars [256]rune, bytes [0x144]int16) {
	for i := range bytes {
		bytes[i] = none
	}
	free := rune(0x100)
	for b := range rune(256) {
		chars[b] = b
		if b <= ' ' || b >= 0x7F && b <= 0xA0 || b == 0xAD {
			chars[b] = free
			free++
		}
		bytes[chars[b]] = int16(b)
	}
	return chars, bytes
}()

// tokenizeBytes runs a model on a word spelled that way.
func tokenizeBytes(m model, w *worker, word []byte) {
	w.spelled = w.spelled[:0]
	for _, b := range word {
		w.spelled = utf8.AppendRune(w.spelled, charOfByte[b])
	}
	m.tokenize(w, w.spelled)

	// Tokens are in order, so one pass takes their places back from the spelling to the word.
	at, spelledAt := 0, 0
	place := func(spelled int) int {
		for spelledAt < spelled {
			spelledAt += utf8.RuneLen(charOfByte[word[at]])
			at++
		}
		return at
	}
	for i := range w.wordTokens {
		t := &w.wordTokens[i]
		t.start, t.end = place(t.start), place(t.end)
		t.start = min(t.start, t.end-1)
	}
}

// appendUnspelled appends the bytes that a token spells, or the token itself if it is not such a spelling.
func appendUnspelled(out []byte, token string) []byte {
	start := len(out)
	for _, r := range token {
		if int(r) >= len(byteOfChar) || byteOfChar[r] == none {
			return append(out[:start], token...)
		}
		out = append(out, byte(byteOfChar[r]))
	}
	return out
}
