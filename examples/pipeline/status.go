package main

import (
	"fmt"
	"io"
	"time"

	"github.com/ortlane/ortlane/text"
	"github.com/ortlane/ortlane/x/progress"
)

// status says how far the work has come.
type status struct {
	*progress.Line
	started time.Time
	texts   int
	cut     int
}

func newStatus(w io.Writer) *status { return &status{Line: progress.New(w, 2*time.Second)} }

func (s *status) download(file string, done, total int64) {
	s.Show(func() string {
		return fmt.Sprintf("Downloading %s: %.1f of %.1f MB", file, float64(done)/1e6, float64(max(done, total))/1e6)
	})
}

func (s *status) start() { s.started = time.Now() }

func (s *status) count(truncated bool) {
	s.texts++
	if truncated {
		s.cut++
	}
	s.Show(func() string { return fmt.Sprintf("Embedding: %d texts, %.0f a second", s.texts, s.rate()) })
}

func (s *status) rate() float64 {
	return float64(s.texts) / max(time.Since(s.started).Seconds(), 1e-6)
}

func (s *status) summarize(embedder *text.Embedder) {
	if s.cut > 0 {
		s.Printf("Texts cut to the model's %d tokens: %d", embedder.Info().MaxTokens, s.cut)
	}
	stats := embedder.Model().Stats()
	s.Printf("%d texts in %.1f s: %.0f texts/s, mean batch %.1f, padding %.1f%%",
		s.texts, time.Since(s.started).Seconds(), s.rate(), stats.MeanBatch(), 100*stats.PaddingShare())
	if stats.Reason != "" {
		s.Printf("Batching was limited: %s", stats.Reason)
	}
}
