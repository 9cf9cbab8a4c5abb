package main

import (
	"fmt"
	"io"
	"os"
	"sync"
	"time"

	"golang.org/x/term"

	"github.com/ortlane/ortlane/runtime"
)

// progress keeps one line up to date on a terminal, and elsewhere adds a line now and then.
type progress struct {
	w        io.Writer
	terminal bool
	started  time.Time
	texts    int

	mu      sync.Mutex
	shownAt time.Time
	width   int // of the line on the terminal
}

func newProgress(w io.Writer) *progress {
	file, ok := w.(*os.File)
	return &progress{w: w, terminal: ok && term.IsTerminal(int(file.Fd())), shownAt: time.Now()}
}

func (p *progress) download(file string, done, total int64) {
	p.show("Downloading %s: %.1f of %.1f MB", file, float64(done)/1e6, float64(max(done, total))/1e6)
}

func (p *progress) start() { p.started = time.Now() }

func (p *progress) count() {
	p.texts++
	p.show("Embedding: %d texts, %.0f a second", p.texts, p.rate())
}

func (p *progress) rate() float64 {
	return float64(p.texts) / max(time.Since(p.started).Seconds(), 1e-6)
}

func (p *progress) summarize(stats runtime.Stats) {
	p.printf("%d texts in %.1f s: %.0f texts/s, mean batch %.1f, padding %.1f%%",
		p.texts, time.Since(p.started).Seconds(), p.rate(), stats.MeanBatch(), 100*stats.PaddingShare())
	if stats.Reason != "" {
		p.printf("Batching was limited: %s", stats.Reason)
	}
}

func (p *progress) show(format string, args ...any) {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch waited := time.Since(p.shownAt); {
	case p.terminal && waited >= 100*time.Millisecond:
		line := fmt.Sprintf(format, args...)
		p.width = max(p.width, len(line))
		fmt.Fprintf(p.w, "\r%-*s", p.width, line)
	case waited >= 2*time.Second:
		fmt.Fprintf(p.w, format+"\n", args...)
	default:
		return
	}
	p.shownAt = time.Now()
}

// printf writes a line that stays.
func (p *progress) printf(format string, args ...any) {
	p.clear()
	p.mu.Lock()
	defer p.mu.Unlock()
	fmt.Fprintf(p.w, format+"\n", args...)
}

func (p *progress) clear() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.width > 0 {
		fmt.Fprintf(p.w, "\r%*s\r", p.width, "")
		p.width = 0
	}
}
