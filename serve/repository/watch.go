package repository

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"
)

func (r *Repository) watch() {
	complaint := ""
	for sleep(r.life, r.cfg.Poll) == nil {
		err := r.look()
		if err == nil {
			complaint = ""
		} else if err.Error() != complaint {
			complaint = err.Error()
			r.cfg.Logger.Error("the models stay as they are", "error", err)
		}
	}
}

func (r *Repository) look() error {
	r.looking.Lock()
	defer r.looking.Unlock()
	return r.lookAfter(r.seen)
}

func (r *Repository) lookAfter(before listing) error {
	now, err := list(r.paths)
	if err == nil {
		r.apply(before, now)
		r.seen = now
	}
	return err
}

// refresh takes two looks, as far apart as it takes for the newest file to be Poll old.
func (r *Repository) refresh(ctx context.Context) error {
	r.looking.Lock()
	defer r.looking.Unlock()
	before, err := list(r.paths)
	if err != nil {
		return err
	}
	var wait time.Duration
	for _, f := range before {
		wait = max(wait, r.cfg.Poll-max(time.Since(f.modified), 0))
	}
	if err := sleep(ctx, wait); err != nil {
		return err
	}
	return r.lookAfter(before)
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
	return ctx.Err()
}

// apply takes over what two looks agree on. A version that differs between them stays as it was.
func (r *Repository) apply(before, now listing) {
	r.mu.Lock()
	defer r.mu.Unlock()
	known := map[key]*version{}
	for _, m := range r.models {
		for _, v := range slices.Concat(m.versions, m.excluded) {
			known[v.key] = v
		}
	}
	either := maps.Clone(before)
	maps.Copy(either, now)
	next := map[*model][]*version{}
	for k, f := range either {
		v := known[k]
		if settled := before[k].stamp == now[k].stamp; settled && (v == nil || v.stamp != f.stamp) {
			if r.models[k.name] == nil {
				r.models[k.name] = &model{name: k.name}
			}
			v = r.newVersion(r.models[k.name], f)
		}
		if v != nil {
			next[v.model] = append(next[v.model], v)
		}
	}
	for name, m := range r.models {
		r.setVersions(m, next[m])
		if len(next[m]) == 0 && !r.holdsAny(m) {
			delete(r.models, name)
		}
	}
}

func (r *Repository) holdsAny(m *model) bool {
	for v := range r.held {
		if v.model == m {
			return true
		}
	}
	return false
}

// newVersion reads the settings of a version.
func (r *Repository) newVersion(m *model, f files) *version {
	v := &version{files: f, model: m, cost: max(f.bytes, leastBytes)}
	if err := v.configure(r.cfg); err != nil {
		r.fail(v, err)
	}
	return v
}

// setVersions starts the change of m's default version, if m is in use and has a better one.
func (r *Repository) setVersions(m *model, all []*version) {
	slices.SortFunc(all, func(a, b *version) int { return cmp.Compare(b.number, a.number) })
	m.versions, m.excluded = nil, nil
	proved := 0
	for _, v := range all {
		if !v.policy.admits(v.number, proved) {
			m.excluded = append(m.excluded, v)
			continue
		}
		m.versions = append(m.versions, v)
		// A version counts against those before it only once it has proved good.
		if v.proved {
			proved++
		}
	}
	r.promote(m)
	if m.serving != nil {
		r.startLoad(m.best())
	}
	r.tidy()
}
