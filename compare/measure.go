package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"sync"
	"time"

	ort "github.com/yalue/onnxruntime_go"

	"github.com/ortlane/ortlane/bindings/cgo"
	"github.com/ortlane/ortlane/runtime"
)

// bench is what all measurements share.
type bench struct {
	options
	log     *slog.Logger
	results *results
	runtime *runtime.Runtime
	scratch string
	alone   bool // this process is for one turn of one contender
	// peerPython finds or makes the peers' interpreter, and tries only once.
	peerPython func() (string, error)
}

func newBench(ctx context.Context, o options, log *slog.Logger) (*bench, error) {
	rt, err := runtime.Open(ctx, runtime.Config{Download: true, Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		return nil, err
	}
	ort.SetSharedLibraryPath(cgo.Loaded().Path())
	if err := ort.InitializeEnvironment(); err != nil {
		return nil, errors.Join(fmt.Errorf("starting yalue/onnxruntime_go: %w", err), rt.Close())
	}
	peerPython := sync.OnceValues(func() (string, error) { return environment(ctx, log, "peers", peerPackages()) })
	return &bench{options: o, log: log, runtime: rt, peerPython: peerPython}, nil
}

func (b *bench) close() {
	_ = ort.DestroyEnvironment() // Nothing depends on either.
	_ = b.runtime.Close()
}

// measureAll goes on to the next model when one fails, and returns all the failures.
func measureAll(ctx context.Context, o options, models []*spec, all *results, log *slog.Logger) error {
	b, err := newBench(ctx, o, log)
	if err != nil {
		return err
	}
	defer b.close()
	b.results = all
	if err := all.merge(&results{Machine: thisMachine()}); err != nil {
		return err
	}
	var failures []error
	for _, s := range models {
		if err := b.measureModel(ctx, s); ctx.Err() != nil {
			return ctx.Err()
		} else if err != nil {
			log.Error("skipping the rest of a model; the reason follows the report", "model", s.name)
			failures = append(failures, fmt.Errorf("%s: %w", s.name, err))
		}
	}
	return errors.Join(failures...)
}

func (b *bench) measureModel(ctx context.Context, s *spec) (err error) {
	chosen := b.chosenLoads(s)
	if len(chosen) == 0 {
		return nil
	}
	if b.scratch, err = os.MkdirTemp("", "ortlane-compare-"); err != nil {
		return err
	}
	defer os.RemoveAll(b.scratch)
	m, err := b.open(ctx, s)
	if err != nil {
		return err
	}
	defer m.close()
	for _, l := range chosen {
		start := time.Now()
		result, err := b.measureCase(ctx, m, l)
		if err != nil {
			delete(b.results.Cases, caseName(s.name, l)) // or a saved result would pass for this one
			return fmt.Errorf("load %s: %w", l.name, err)
		}
		b.results.Cases[caseName(s.name, l)] = result
		b.log.Info("measured", "case", caseName(s.name, l), "took", time.Since(start).Round(100*time.Millisecond))
		if err := b.results.save(b.jsonPath); err != nil {
			return err
		}
	}
	return nil
}

// taker takes a contender's turns.
type taker func(context.Context, turn) (round, error)

func (b *bench) measureCase(ctx context.Context, m *model, l load) (*caseResult, error) {
	name, t := caseName(m.name, l), turn{load: l}
	lineup := slices.DeleteFunc(m.lineup(t), func(c contender) bool { return !b.admits(name, c.name) })
	t = t.scaled(b.scale)
	if t.kind == overload {
		capacity, err := m.capacity(ctx, t)
		if err != nil {
			return nil, err
		}
		t.rate = overloadFactor * capacity
	}
	result := &caseResult{Scale: b.scale, Offered: t.rate, Cost: t.cost().name}
	var takers []taker
	for _, c := range lineup {
		if saved := b.results.Cases[name].entry(c.name); b.reuse && saved != nil {
			c = c.only(saved.Setting)
		}
		e := &entry{Contender: c.name, Setting: c.settings[0].name}
		result.Entries = append(result.Entries, e)
		if t.fresh {
			takers = append(takers, func(ctx context.Context, t turn) (round, error) { return m.takeFresh(ctx, e, t) })
			continue
		}
		best, err := m.search(ctx, c, t)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", c.name, err)
		}
		defer best.close()
		e.Setting = best.setting
		takers = append(takers, func(ctx context.Context, t turn) (round, error) { return m.take(ctx, best.player, t) })
	}
	if len(takers) > 1 || !t.fresh { // A turn in a new process is too long to repeat where there is no ratio to judge.
		takers, result.Entries = append(takers, takers[0]), append(result.Entries, &entry{Contender: control})
	}
	if err := result.playRounds(ctx, takers, t, cmp.Or(b.rounds, t.rounds)); err != nil {
		return nil, err
	}
	if b.memory && !t.fresh {
		return result, m.measurePeaks(ctx, result, t)
	}
	return result, nil
}

// playRounds has the takers, one for each entry, take turns.
func (c *caseResult) playRounds(ctx context.Context, takers []taker, t turn, rounds int) error {
	for r := range rounds {
		for place := range takers {
			// Nobody always goes first, or always follows the same contender.
			i := (r + place) % len(takers)
			if r%2 == 1 {
				i = (r + len(takers) - place) % len(takers)
			}
			e := c.Entries[i]
			outcome, err := takers[i](ctx, t.seeded(r))
			if err != nil {
				return fmt.Errorf("%s (%s): %w", e.Contender, e.Setting, err)
			}
			e.Rounds = append(e.Rounds, outcome)
		}
	}
	return nil
}

// measurePeaks gives ortlane and each peer one more turn, in a process of its own.
func (m *model) measurePeaks(ctx context.Context, c *caseResult, t turn) error {
	for _, e := range c.Entries {
		if e.Contender != ortlane && !slices.Contains(peers, e.Contender) {
			continue
		}
		outcome, err := m.takeFresh(ctx, e, t)
		if err != nil {
			return fmt.Errorf("%s (%s): %w", e.Contender, e.Setting, err)
		}
		e.Peak = outcome.Peak
	}
	return nil
}
