package main

import (
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"sync"
	"time"
	"unicode"
	"unicode/utf8"

	"golang.org/x/term"
)

// printable escapes what a terminal would obey rather than show, line ends included.
func printable(text string) string {
	var b strings.Builder
	for len(text) > 0 {
		r, size := utf8.DecodeRuneInString(text)
		if unicode.IsGraphic(r) && (r != utf8.RuneError || size > 1) {
			b.WriteString(text[:size])
		} else {
			b.WriteString(strings.Trim(strconv.Quote(text[:size]), `"`))
		}
		text = text[size:]
	}
	return b.String()
}

// printableLines is printable for a message of several lines.
func printableLines(text string) string {
	lines := strings.Split(text, "\n")
	for i, line := range lines {
		lines[i] = printable(line)
	}
	return strings.Join(lines, "\n")
}

func isTerminal[Stream any](stream Stream) bool {
	file, ok := any(stream).(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

// status writes notes to standard error, and a line of progress if that is a terminal.
type status struct {
	out  io.Writer
	live bool

	mu    sync.Mutex
	shown int // the width of the line of progress
	due   time.Time
}

func newStatus(stderr io.Writer) *status { return &status{out: stderr, live: isTerminal(stderr)} }

func (s *status) note(text string) {
	s.clear()
	s.mu.Lock()
	defer s.mu.Unlock()
	fmt.Fprintln(s.out, "ortlane:", printable(text))
}

// progress shows what text returns, a few times a second at most.
func (s *status) progress(text func() string) {
	if !s.live {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if now := time.Now(); now.After(s.due) {
		line := text()
		fmt.Fprintf(s.out, "\r%-*s", s.shown, line)
		s.shown, s.due = utf8.RuneCountInString(line), now.Add(100*time.Millisecond)
	}
}

func (s *status) clear() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.shown > 0 {
		fmt.Fprintf(s.out, "\r%*s\r", s.shown, "")
		s.shown = 0
	}
}
