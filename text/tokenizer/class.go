package tokenizer

import (
	"sort"
	"unicode/utf8"
)

// A class is a set of kinds of character. The kinds come from tables.go and not from package
// unicode, because ids must not change with the version of Unicode that a Go release has.
type class uint16

// A classRun gives the class of the characters from start up to the next run.
type classRun struct {
	start rune
	class class
}

// basicClasses spares the search for all but the rarest characters.
var basicClasses = func() (classes [1 << 16]class) {
	run := 0
	for r := range classes {
		if classRuns[run+1].start == rune(r) {
			run++
		}
		classes[r] = classRuns[run].class
	}
	return classes
}()

func classOf(r rune) class {
	if int(r) < len(basicClasses) {
		return basicClasses[r]
	}
	return searchClass(r)
}

func searchClass(r rune) class {
	return classRuns[sort.Search(len(classRuns), func(i int) bool { return classRuns[i].start > r })-1].class
}

// has reports whether r is of any of c's kinds.
func (c class) has(r rune) bool { return classOf(r)&c != 0 }

// one returns the length of text's first character if c has it, and otherwise 0.
func (c class) one(text []byte) int {
	r, size := utf8.DecodeRune(text)
	if !c.has(r) {
		return 0
	}
	return size
}

// run returns how many bytes at the start of text are characters that c has.
func (c class) run(text []byte) int { return c.runWhere(true, text) }

// runOutside returns how many bytes at the start of text are characters that c lacks.
func (c class) runOutside(text []byte) int { return c.runWhere(false, text) }

func (c class) runWhere(has bool, text []byte) int {
	n := 0
	for n < len(text) {
		r, size := utf8.DecodeRune(text[n:])
		if c.has(r) != has {
			break
		}
		n += size
	}
	return n
}
