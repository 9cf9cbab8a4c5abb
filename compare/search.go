package main

import (
	"cmp"
	"context"
	"fmt"
	"slices"
)

// finalist is a setting that is open, and how it has done.
type finalist struct {
	player
	setting string
	costs   []float64
}

// search tries every setting once, and then the best few again in turns. The
// rounds that are reported come afterwards, so a lucky trial does not count.
func (m *model) search(ctx context.Context, c contender, t turn) (_ *finalist, err error) {
	const searchSeed = 1 << 30
	places, replays, margin := 3, 3, 1.5
	if m.slow {
		places, replays, margin = 2, 1, 1.1
	}
	if t.kind == inTime { // Each of its trials is a search already.
		replays = 2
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
		outcome, err := m.take(ctx, f.player, t.scaled(0.5).seeded(searchSeed+seed))
		if err != nil {
			return fmt.Errorf("%s: %w", f.setting, err)
		}
		m.bench.log.Debug("tried", "case", caseName(m.name, t.load), "contender", c.name, "setting", f.setting,
			"rate", figure(outcome.Rate), "p99", duration(outcome.P99))
		f.costs = append(f.costs, t.cost().of(outcome))
		return nil
	}

	for _, s := range c.settings {
		p, err := s.open(ctx)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", s.name, err)
		}
		f := &finalist{player: p, setting: s.name}
		field = append(field, f)
		err = m.warmUp(ctx, p, t)
		if err == nil {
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
