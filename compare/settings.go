package main

import (
	"fmt"
	"slices"
	"time"
)

// threading divides the cores among runs.
type threading struct {
	Runs    int  `json:"runs"`
	Threads int  `json:"threads"`
	Spin    bool `json:"spin"`
}

func perCore() threading { return threading{Runs: cores(), Threads: 1} }

func (th threading) String() string {
	name := counted(th.Runs, "run") + " × " + counted(th.Threads, "thread")
	if th.Threads > 1 && !th.Spin {
		name += ", no spinning"
	}
	return name
}

func counted(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

func (m *model) threadings(t turn) []threading {
	all := []threading{perCore()}
	if cores() >= 8 {
		all = append(all, threading{cores() / 4, 4, true})
	}
	if cores() > 1 {
		all = append(all, threading{1, cores(), true})
		if t.open() { // Where others need the cores, spinning may hurt.
			all = append(all, threading{1, cores(), false})
		}
	}
	return all
}

// batchSizes returns the sizes worth trying, given how many requests can wait at once.
func (m *model) batchSizes(t turn, runs int) []int {
	sizes := slices.Clone(m.batches)
	if t.kind == closedLoop {
		sizes = append(sizes, min(max(t.callers/runs, 1), slices.Max(sizes)))
		sizes = slices.DeleteFunc(sizes, func(size int) bool { return size > t.callers })
	}
	if t.open() {
		sizes = append(sizes, 4)
	}
	if m.heavy && t.callers != 1 { // The other contenders cover single rows.
		sizes = slices.DeleteFunc(sizes, func(size int) bool { return size == 1 })
	}
	slices.Sort(sizes)
	return slices.Compact(sizes)
}

// tokenBudgets are the limits on rows × length that the peers try for texts sorted by length.
func tokenBudgets(t turn, th threading) []int {
	switch {
	case t.callers == 1:
		return nil
	case th.Threads > 1:
		return []int{512}
	case t.kind == oneStream:
		return []int{128, 256, 512}
	}
	return []int{128}
}

// fixedSettings has none for text: a fixed session would pad every text to the longest.
func (m *model) fixedSettings(t turn) (settings []setting) {
	if m.isText() {
		return nil
	}
	for _, th := range m.threadings(t) {
		if t.callers == 1 { // Taking turns among sessions would only cool the caches.
			th.Runs = 1
		}
		settings = append(settings, setting{th.String(), m.openFixed(th)})
	}
	return settings
}

func (m *model) dynamicSettings(t turn) (settings []setting) {
	for _, th := range m.threadings(t) {
		if t.kind != closedLoop || t.callers > th.Runs {
			settings = append(settings, setting{th.String(), m.openDynamic(th, th.Runs)})
		}
		// Each call into C may take a thread, so many callers need some limit.
		switch name := "any number of runs × " + counted(th.Threads, "thread"); {
		case t.kind == oneStream, th.Threads > 1 && !th.Spin:
		case t.kind == poisson, t.kind == closedLoop && (t.callers <= th.Runs || !m.heavy):
			settings = append(settings, setting{name, m.openDynamic(th, 0)})
		case th.Threads == 1 && !m.heavy:
			wide := threading{Runs: max(saturating, 4*cores()), Threads: 1}
			settings = append(settings, setting{wide.String(), m.openDynamic(wide, wide.Runs)})
		}
	}
	return settings
}

func (m *model) batcherSettings(t turn) (settings []setting) {
	delays := []time.Duration{0, 100 * time.Microsecond, time.Millisecond}
	if m.heavy {
		delays = delays[1:2]
	}
	for _, th := range m.threadings(t) {
		add := func(b batching, name string) {
			settings = append(settings, setting{fmt.Sprintf("%v, %s, wait %v", th, name, b.delay), m.openBatcher(th, b)})
		}
		if m.isText() {
			for _, tokens := range tokenBudgets(t, th) {
				add(batching{rows: streamBuffer, tokens: tokens, delay: time.Millisecond}, fmt.Sprintf("sorted, %d tokens", tokens))
			}
			continue
		}
		sizes := m.batchSizes(t, th.Runs)
		if th.Threads > 1 && len(sizes) > 2 { // Threads help only the larger batches.
			sizes = sizes[len(sizes)-2:]
		}
		for _, rows := range sizes {
			for _, delay := range delays {
				add(batching{rows: rows, delay: delay}, fmt.Sprint("batch ", rows))
				if rows == 1 {
					break
				}
			}
		}
	}
	return settings
}

func (m *model) pythonSettings(t turn, engine string) (settings []setting) {
	for _, th := range m.threadings(t) {
		base := pythonSetting{Engine: engine, threading: th, processes: 1, Rows: 1}
		if t.kind == closedLoop {
			base.Runs = min(base.Runs, t.callers)
		}
		add := func(s pythonSetting, name string) {
			name = base.String() + name
			if m.slow || s.Runs == 1 {
				settings = append(settings, setting{name, m.openPython(s)})
			}
			if s.Runs > 1 && (!m.slow || s.Runs >= 8) { // Short runs, or many, would wait for the interpreter's lock.
				s.processes, s.Runs = s.Runs, 1
				settings = append(settings, setting{name + ", in processes", m.openPython(s)})
			}
		}
		add(base, "")
		if m.isText() {
			for _, tokens := range tokenBudgets(t, th) {
				sorted := base
				sorted.Rows, sorted.Tokens = streamBuffer, tokens
				add(sorted, fmt.Sprintf(", sorted, %d tokens", tokens))
			}
			if whole := base; engine == "fastembed" && th.Runs == 1 && t.kind == oneStream {
				whole.Rows = streamBuffer
				add(whole, ", its own sorting")
			}
			continue
		}
		// A batch takes what waits and no more, so only the larger limits differ.
		sizes := m.batchSizes(t, th.Runs)
		for _, rows := range sizes[max(0, len(sizes)-2):] {
			if batched := base; rows > 1 {
				batched.Rows, batched.Tasks = rows, !m.heavy && t.kind != oneStream
				add(batched, fmt.Sprint(", batch ", rows))
			}
		}
	}
	return settings
}
