package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	goruntime "runtime"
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
	// peerPython finds or makes the peers' interpreter, and tries only once.
	peerPython func() (string, error)
}

// measureAll goes on to the next model when one fails, and returns all the failures.
func measureAll(ctx context.Context, o options, models []*spec, all *results, log *slog.Logger) error {
	rt, err := runtime.Open(ctx, runtime.Config{Download: true, Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		return err
	}
	defer rt.Close()
	if err := all.merge(&results{Machine: thisMachine()}); err != nil {
		return err
	}
	ort.SetSharedLibraryPath(cgo.Loaded().Path())
	if err := ort.InitializeEnvironment(); err != nil {
		return fmt.Errorf("starting yalue/onnxruntime_go: %w", err)
	}
	defer ort.DestroyEnvironment() //nolint:errcheck // Nothing depends on it.

	b := &bench{options: o, log: log, results: all, runtime: rt}
	b.peerPython = sync.OnceValues(func() (string, error) { return environment(ctx, log, "peers", peerPackages()) })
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
	chosen := b.chosenLoads(s.name)
	if len(chosen) == 0 {
		return nil
	}
	if b.needsCapacity(s.name) && b.results.capacity(s.name) == 0 && !slices.Contains(chosen, saturating) {
		chosen = slices.Insert(chosen, 0, saturating)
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

// player is a contender at one setting, ready to take turns.
type player struct {
	play  func(context.Context, turn) (sample, error)
	close func()
}

// sample is what happened in a turn.
type sample struct {
	work      float64 // requests answered, by weight
	elapsed   time.Duration
	latencies []time.Duration
	lags      []time.Duration // of the sends behind their schedule
	behind    bool
	kept      []answer // to be checked once the clock has stopped
	pooled    bool
	meanBatch float64
}

// finalist is a setting that is open, and how it has done.
type finalist struct {
	player
	setting string
	costs   []float64
}

func (b *bench) measureCase(ctx context.Context, m *model, l load) (*caseResult, error) {
	name := caseName(m.name, l)
	t, rounds := m.plan(l, b.results.capacity(m.name))
	lineup := m.lineup(t)
	t, rounds = t.scaled(b.scale), cmp.Or(b.rounds, rounds)
	result := &caseResult{Scale: b.scale, Offered: t.rate}
	var players []player
	for _, c := range lineup {
		if !b.admits(m.name, l, c.name) {
			continue
		}
		if saved := b.results.Cases[name].entry(c.name); b.reuse && saved != nil {
			if i := slices.IndexFunc(c.settings, func(s setting) bool { return s.name == saved.Setting }); i >= 0 {
				c.settings = c.settings[i : i+1]
			}
		}
		best, err := m.search(ctx, c, t)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", c.name, err)
		}
		defer best.close()
		players, result.Entries = append(players, best.player), append(result.Entries, &entry{Contender: c.name, Setting: best.setting})
	}
	players, result.Entries = append(players, players[0]), append(result.Entries, &entry{Contender: control})

	for r := range rounds {
		t = t.scheduled(uint64(r))
		for place := range players {
			// Nobody always goes first, or always follows the same contender.
			i := (r + place) % len(players)
			if r%2 == 1 {
				i = (r + len(players) - place) % len(players)
			}
			e := result.Entries[i]
			outcome, err := m.take(ctx, players[i], t)
			if err != nil {
				return nil, fmt.Errorf("%s (%s): %w", e.Contender, e.Setting, err)
			}
			e.Rounds = append(e.Rounds, outcome)
		}
	}
	return result, nil
}

// search tries every setting once, and then the best few again in turns. The
// rounds that are reported come afterwards, so a lucky trial does not count.
func (m *model) search(ctx context.Context, c contender, t turn) (_ *finalist, err error) {
	const searchSeed = 1 << 32
	places, replays, margin := 3, 3, 1.5
	if m.slow {
		places, replays, margin = 2, 1, 1.1
	}
	var field []*finalist
	keep := func(n int) {
		slices.SortStableFunc(field, func(a, b *finalist) int { return cmp.Compare(median(a.costs), median(b.costs)) })
		for len(field) > n || len(field) > 1 && median(field[len(field)-1].costs) > margin*median(field[0].costs) {
			field[len(field)-1].close()
			field = field[:len(field)-1]
		}
	}
	defer func() {
		if err != nil {
			keep(0)
		}
	}()
	try := func(f *finalist, seed int) error {
		outcome, err := m.take(ctx, f.player, t.scaled(0.5).scheduled(searchSeed+uint64(seed)))
		if err != nil {
			return fmt.Errorf("%s: %w", f.setting, err)
		}
		m.bench.log.Debug("tried", "case", caseName(m.name, t.load), "contender", c.name, "setting", f.setting,
			"rate", figure(outcome.Rate), "p99", duration(outcome.P99))
		f.costs = append(f.costs, outcome.cost(t.kind))
		return nil
	}

	for _, s := range c.settings {
		p, err := s.open(ctx)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", s.name, err)
		}
		f := &finalist{player: p, setting: s.name}
		field = append(field, f)
		if _, err = p.play(ctx, m.warmUp(t)); err == nil {
			err = try(f, 0) // A sole setting too, so that all start the rounds equally warm.
		}
		if err != nil {
			return nil, err
		}
		keep(places)
	}
	for replay := 1; replay <= replays && len(field) > 1; replay++ {
		for _, f := range field {
			if err := try(f, replay); err != nil {
				return nil, err
			}
		}
	}
	keep(1)
	return field[0], nil
}

func (m *model) warmUp(t turn) turn {
	warm := turn{load: load{kind: t.kind, callers: min(t.callers, saturating.callers)}, duration: 5 * time.Millisecond}
	if t.kind == poisson {
		warm.load = saturating
	}
	if m.heavy() {
		warm.count = 2 * cores()
		warm.callers = min(warm.callers, warm.count)
	}
	return warm
}

// take plays one turn on a quiet machine, and checks its answers.
func (m *model) take(ctx context.Context, p player, t turn) (round, error) {
	settle()
	stop := func() float64 { return 0 }
	if t.busy {
		stop = keepCoresBusy()
	}
	s, err := p.play(ctx, t)
	background := stop()
	if err = cmp.Or(ctx.Err(), err, m.check(ctx, s.kept, s.pooled)); err != nil {
		return round{}, err
	}
	if s.work == 0 && !s.behind {
		return round{}, errors.New("it answered nothing")
	}
	if t.cutOff() { // Those who would wait longest were never answered.
		s.latencies = nil
	}
	slices.Sort(s.latencies)
	slices.Sort(s.lags)
	return round{
		Rate: s.work / s.elapsed.Seconds(), P50: quantile(s.latencies, 0.5), P99: quantile(s.latencies, 0.99),
		Timed: len(s.latencies), Checked: len(s.kept), LagP99: quantile(s.lags, 0.99), Behind: s.behind,
		Background: background, MeanBatch: s.meanBatch,
	}, nil
}

// settle collects the last turn's garbage, and waits until ORT's threads have stopped spinning.
func settle() {
	const window = 8 * time.Millisecond // longer than the tick at which Linux counts other threads' time
	goruntime.GC()
	for range 2 * time.Second / window {
		before := processorTime()
		time.Sleep(window)
		if processorTime()-before < window/4 {
			return
		}
	}
}
