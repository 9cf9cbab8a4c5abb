package sched

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"
)

// Cores is a device's budget of cores, which the runs of all its models share. A free core goes
// to the model that has used the least processor time. One short run at a time may exceed the
// budget, rather than wait behind long ones.
type Cores struct {
	total int

	mu      sync.Mutex
	free    int // -1 during a run that exceeds the budget
	running []*Share
	waiting []*Share      // in order of arrival
	level   time.Duration // the time used by the last account that had to wait
}

// shortBeside is how many times longer all other runs must be for a run not to wait.
const shortBeside = 16

// NewCores returns a budget of total cores.
func NewCores(total int) *Cores { return &Cores{total: total, free: total} }

// Total returns the size of the budget.
func (c *Cores) Total() int { return c.total }

// Account holds the processor time that one model has used while others waited.
type Account struct {
	cores *Cores
	used  time.Duration
}

// NewAccount returns an account for a model.
func (c *Cores) NewAccount() *Account { return &Account{cores: c} }

// Share is the cores of one lane, which it holds during each run. It has one user at a time.
type Share struct {
	*Account
	threads int
	granted chan struct{}

	predicted time.Duration // of the run; 0 if unknown
	since     time.Duration
	extra     bool // the run went out of turn, because it is short: see mayExceed
}

// NewShare returns a share of so many threads, at most the whole budget.
func (a *Account) NewShare(threads int) *Share {
	return &Share{Account: a, threads: min(threads, a.cores.total), granted: make(chan struct{}, 1)}
}

// TryAcquire takes the share for a run of the predicted length, if that needs no wait.
func (s *Share) TryAcquire(predicted time.Duration) bool {
	c, now := s.cores, Now()
	c.mu.Lock()
	defer c.mu.Unlock()
	s.predicted, s.extra = predicted, len(c.waiting) > 0 || c.free < s.threads
	if s.extra && !c.mayExceed(s, now) {
		return false
	}
	c.start(s, now)
	return true
}

// Acquire waits for the share.
func (s *Share) Acquire(ctx context.Context, predicted time.Duration) error {
	c, done := s.cores, ctx.Done()
	c.mu.Lock()
	s.predicted, s.used = predicted, max(s.used, c.level) // Idle time earns no credit.
	c.waiting = append(c.waiting, s)
	c.grant(Now())
	c.mu.Unlock()
	select {
	case <-s.granted:
		return nil
	case <-done:
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if !slices.Contains(c.waiting, s) {
		<-s.granted
		return nil
	}
	c.waiting = without(c.waiting, s)
	c.grant(Now())
	return ctx.Err()
}

// Release gives the share back, and returns how long it was held.
func (s *Share) Release() time.Duration {
	c, now := s.cores, Now()
	c.mu.Lock()
	defer c.mu.Unlock()
	c.stop(s)
	// Extra runs do not wait for their turn, so a charge for them would grow into a debt without bound.
	if len(c.waiting) > 0 && !s.extra {
		s.used += (now - s.since) * time.Duration(s.threads)
	}
	c.grant(now)
	return now - s.since
}

// Without gives the share back during wait.
func (s *Share) Without(wait func()) {
	s.Release()
	defer func() { _ = s.Acquire(context.Background(), s.predicted) }() // It cannot fail.
	wait()
}

// Alone reports whether no run but the share's own is under way.
func (s *Share) Alone() bool {
	s.cores.mu.Lock()
	defer s.cores.mu.Unlock()
	return s.cores.onlyRuns(s)
}

// replace takes s in the place of a held share, if nothing else wants the cores.
func (s *Share) replace(held *Share) bool {
	c := s.cores
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.waiting) > 0 || !c.onlyRuns(held) {
		return false
	}
	c.stop(held)
	s.predicted, s.extra = held.predicted, false
	c.start(s, held.since)
	return true
}

func (c *Cores) onlyRuns(s *Share) bool {
	return len(c.running) == 0 || len(c.running) == 1 && c.running[0] == s
}

func (c *Cores) grant(now time.Duration) {
	for len(c.waiting) > 0 {
		next := slices.MinFunc(c.waiting, func(a, b *Share) int { return cmp.Compare(a.used, b.used) })
		extra := c.free < next.threads
		if !extra {
			c.level = max(c.level, next.used)
		} else if i := slices.IndexFunc(c.waiting, func(s *Share) bool { return c.mayExceed(s, now) }); i >= 0 {
			next = c.waiting[i]
		} else {
			return
		}
		c.waiting, next.extra = without(c.waiting, next), extra
		c.start(next, now)
		next.granted <- struct{}{}
	}
}

// mayExceed reports whether s is short beside the wait for any run of another model to end.
func (c *Cores) mayExceed(s *Share, now time.Duration) bool {
	return s.predicted > 0 && c.free+1 >= s.threads && !slices.ContainsFunc(c.running, func(other *Share) bool {
		return max(other.predicted, now-other.since) < shortBeside*s.predicted || other.Account == s.Account
	})
}

func (c *Cores) start(s *Share, now time.Duration) {
	c.free -= s.threads
	c.running = append(c.running, s)
	s.since = now
}

func (c *Cores) stop(s *Share) {
	c.free += s.threads
	c.running = without(c.running, s)
}

func without[T comparable](list []T, item T) []T {
	i := slices.Index(list, item)
	return slices.Delete(list, i, i+1)
}
