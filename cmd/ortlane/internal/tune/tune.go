// Package tune searches for the settings under which a model takes the most requests a second
// within a limit on their 99th percentile of latency.
package tune

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/ortlane/ortlane/cmd/ortlane/internal/loadgen"
)

// Setting is one point of the search.
type Setting struct{ Lanes, Threads, MaxBatch int }

// Subject is a model that is loaded with one setting.
type Subject interface {
	Closed(ctx context.Context, callers int, duration time.Duration) (loadgen.Result, error)
	Open(ctx context.Context, rate float64, duration, grace time.Duration) (loadgen.Result, error)
	Close() error
}

// Search describes a search.
type Search struct {
	Target   time.Duration // for the 99th percentile
	Duration time.Duration // of a trial; slow models get up to 10 times as long
	// Layouts are the lanes and threads to try, and Batches the values of MaxBatch. The first
	// of each is the default, which stays unless another is clearly better.
	Layouts []Setting
	Batches []int
	Load    func(Setting) (Subject, error)
}

// Trial is one open loop.
type Trial struct {
	Rate float64
	loadgen.Result
	Met bool
}

// Candidate is what was learned about a setting.
type Candidate struct {
	Setting
	Lone     time.Duration // the median latency of a lone caller
	Capacity float64       // requests a second in a closed loop; 0 if Lone misses the target
	Trials   []Trial
	Best     Trial // the fastest that met the target; zero if none did
}

// Layouts returns the ways to share so many cores, beginning with a lane for each.
func Layouts(cores int) []Setting {
	var layouts []Setting
	for threads := 1; threads < cores; threads *= 2 {
		if cores/threads > 1 {
			layouts = append(layouts, Setting{Lanes: cores / threads, Threads: threads})
		}
	}
	layouts = append(layouts, Setting{Lanes: 1, Threads: cores})
	if cores > 1 {
		layouts = append(layouts, Setting{Lanes: cores - max(cores/4, 1), Threads: 1}) // leaves room for the callers
	}
	return layouts
}

const (
	bisections = 5
	margin     = 1.05 // by which a later setting must win, since less is noise
	// The winner must hold in a longer trial, at a rate that is lowered a few times if need be.
	confirmLength, confirmTries, confirmStep = 3, 6, 0.85
	// A 99th percentile needs this many requests to mean anything.
	wantedRequests = 200
)

// Run tries the layouts, and then the batch sizes on the best of them. It returns all that it
// tried, and the index of the best, or -1 if none meets the target.
func (s Search) Run(ctx context.Context) (tried []Candidate, best int, err error) {
	try := func(layout Setting, batch int) error {
		layout.MaxBatch = batch
		c := Candidate{Setting: layout}
		err := s.with(layout, func(subject Subject) error { return s.measure(ctx, subject, &c) })
		tried = append(tried, c)
		return err
	}
	for _, layout := range s.Layouts {
		if err := try(layout, s.Batches[0]); err != nil {
			return nil, -1, err
		}
	}
	layout := tried[leader(tried)].Setting
	for _, batch := range s.Batches[1:] {
		if err := try(layout, batch); err != nil {
			return nil, -1, err
		}
	}
	// The best of many noisy trials is likely to be a lucky one.
	for confirmed := map[int]bool{}; ; confirmed[best] = true {
		best = leader(tried)
		if !tried[best].Best.Met {
			return tried, -1, nil
		} else if confirmed[best] {
			return tried, best, nil
		}
		if err := s.with(tried[best].Setting, func(subject Subject) error { return s.confirm(ctx, subject, &tried[best]) }); err != nil {
			return nil, -1, err
		}
	}
}

// leader returns the first setting that is within the margin of the highest rate or, if none has
// met the target, the one that is quickest for a lone caller.
func leader(tried []Candidate) int {
	highest, quickest := 0.0, 0
	for i, c := range tried {
		highest = max(highest, c.Best.Rate)
		if c.Lone < tried[quickest].Lone {
			quickest = i
		}
	}
	if highest == 0 {
		return quickest
	}
	return slices.IndexFunc(tried, func(c Candidate) bool { return c.Best.Rate*margin >= highest })
}

func (s Search) with(setting Setting, use func(Subject) error) error {
	subject, err := s.Load(setting)
	if err != nil {
		return err
	}
	return errors.Join(use(subject), subject.Close())
}

func (s Search) measure(ctx context.Context, subject Subject, c *Candidate) error {
	lone, err := subject.Closed(ctx, 1, s.Duration/2)
	c.Lone = lone.P50
	if err != nil || c.Lone > s.Target {
		return err
	}
	full, err := subject.Closed(ctx, s.callers(c), s.Duration)
	if err != nil {
		return err
	}
	c.Capacity = full.Throughput()
	// A short trial could pass above the capacity, on a queue that is still growing.
	low, high := 0.0, c.Capacity
	for range bisections {
		trial, err := s.trial(ctx, subject, c, (low+high)/2, 1)
		if err != nil {
			return err
		}
		if trial.Met {
			low, c.Best = trial.Rate, trial
		} else {
			high = trial.Rate
		}
	}
	return nil
}

// callers are enough to keep two full batches ready for each lane, unless that would take a slow
// model far longer than a trial.
func (s Search) callers(c *Candidate) int {
	return 2 * c.Lanes * min(c.MaxBatch, max(int(s.Duration/max(c.Lone, 1)), 1))
}

func (s Search) confirm(ctx context.Context, subject Subject, c *Candidate) error {
	if _, err := subject.Closed(ctx, s.callers(c), s.Duration/2); err != nil {
		return err
	}
	rate := c.Best.Rate
	c.Best = Trial{}
	for range confirmTries {
		trial, err := s.trial(ctx, subject, c, rate, confirmLength)
		if err != nil || trial.Met {
			c.Best = trial
			return err
		}
		rate *= confirmStep
	}
	return nil
}

func (s Search) trial(ctx context.Context, subject Subject, c *Candidate, rate float64, length time.Duration) (Trial, error) {
	needed := time.Duration(min(wantedRequests/rate, 10*s.Duration.Seconds()) * float64(time.Second))
	result, err := subject.Open(ctx, rate, length*max(s.Duration, needed), 2*s.Target)
	trial := Trial{rate, result, result.P99 <= s.Target && result.Unanswered == 0}
	c.Trials = append(c.Trials, trial)
	return trial, err
}
