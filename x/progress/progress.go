// Package progress keeps one line of a terminal up to date.
//
// It is public so that the command and the examples can share it. It is outside ortlane's API, and may change.
package progress

import (
	"fmt"
	"io"
	"os"
	"sync"
	"time"
	"unicode/utf8"

	"golang.org/x/term"
)

const redrawInterval = 100 * time.Millisecond

// Line is a line of progress. It is safe for concurrent use.
type Line struct {
	out      io.Writer
	terminal bool
	interval time.Duration // 0 shows nothing

	mu    sync.Mutex
	width int // of what is on the terminal
	due   time.Time
}

// New returns a line on out. If out is not a terminal, it gets a new line of progress
// once in every logInterval, or none if that is 0.
func New(out io.Writer, logInterval time.Duration) *Line {
	if file, ok := out.(*os.File); ok && term.IsTerminal(int(file.Fd())) {
		return &Line{out: out, terminal: true, interval: redrawInterval}
	}
	return &Line{out: out, interval: logInterval, due: time.Now().Add(logInterval)}
}

// Hide makes Show do nothing. Call it before the line is shared.
func (l *Line) Hide() { l.interval = 0 }

// Show shows what text returns, unless it is too soon after the last time.
func (l *Line) Show(text func() string) {
	if l.interval == 0 {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	now := time.Now()
	if now.Before(l.due) {
		return
	}
	l.due = now.Add(l.interval)
	line := text()
	if !l.terminal {
		fmt.Fprintln(l.out, line)
		return
	}
	fmt.Fprintf(l.out, "\r%-*s", l.width, line)
	l.width = utf8.RuneCountInString(line)
}

// Printf writes a line that stays, in place of the progress.
func (l *Line) Printf(format string, args ...any) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.erase()
	fmt.Fprintf(l.out, format+"\n", args...)
}

// Clear takes the progress off the terminal.
func (l *Line) Clear() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.erase()
}

func (l *Line) erase() {
	if l.width > 0 {
		fmt.Fprintf(l.out, "\r%*s\r", l.width, "")
		l.width = 0
	}
}
