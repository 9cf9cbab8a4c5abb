package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"os"
	"runtime"
	"slices"
	"time"

	"github.com/klauspost/cpuid/v2"

	"github.com/ortlane/ortlane/bindings/cgo"
)

// formatVersion changes when saved results can no longer be read.
const formatVersion = 1

// results is what -json saves.
type results struct {
	Version int
	Machine machine
	Cases   map[string]*caseResult
}

type machine struct {
	Processor string
	Vectors   string
	Cores     int
	System    string
	Go, ORT   string
}

func thisMachine() machine {
	m := machine{cpuid.CPU.BrandName, "", cores(), runtime.GOOS + "/" + runtime.GOARCH, runtime.Version(), cgo.Loaded().Version()}
	for _, feature := range []cpuid.FeatureID{cpuid.ASIMD, cpuid.SVE, cpuid.AVX2, cpuid.AVX512F} {
		if cpuid.CPU.Has(feature) {
			m.Vectors = feature.String()
		}
	}
	return m
}

// caseResult is the rounds of one case. It is replaced whole, since only turns of one round compare.
type caseResult struct {
	Scale   float64 // of the turns' length
	Offered float64 `json:",omitzero"` // requests per second
	Cost    string  `json:",omitzero"` // the name of the metric that leads are about
	Entries []*entry
}

type entry struct {
	Contender string
	Setting   string `json:",omitzero"`
	Rounds    []round
	Peak      float64 `json:",omitzero"` // bytes, in a turn apart from the rounds
}

// round is one turn's outcome. Times are in seconds.
type round struct {
	Rate       float64 // requests per second
	P50, P99   float64 `json:",omitzero"`
	Timed      int     `json:",omitzero"` // latencies behind P50 and P99
	Checked    int     `json:",omitzero"` // answers
	LagP99     float64 `json:",omitzero"` // of sends behind their schedule
	Behind     bool    `json:",omitzero"`
	Background float64 `json:",omitzero"` // in older files: steps per second of goroutines that kept the cores busy
	details
}

// details are the figures that a turn works out for itself.
type details struct {
	CPU          float64 `json:",omitzero"` // processor time per request
	Peak         float64 `json:",omitzero"` // bytes, of a turn in a process of its own
	MeanBatch    float64 `json:",omitzero"` // ortlane's rows per run
	AfterStall   float64 `json:",omitzero"` // requests per second
	Kept, Pinned float64 `json:",omitzero"` // bytes per result
	Threads      float64 `json:",omitzero"`
	Allocations  float64 `json:",omitzero"` // per request
}

func (r round) rate() float64 { return r.Rate }
func (r round) p50() float64  { return r.P50 }
func (r round) p99() float64  { return r.P99 }

func (all *results) mergeFile(path string) error {
	var saved results
	data, err := os.ReadFile(path)
	if err == nil {
		err = json.Unmarshal(bytes.TrimPrefix(data, []byte("\uFEFF")), &saved)
	}
	if err == nil && saved.Version != formatVersion {
		err = fmt.Errorf("they have version %d, not %d; measure again with -json", saved.Version, formatVersion)
	}
	if err == nil {
		err = all.merge(&saved)
	}
	if err != nil {
		return fmt.Errorf("reading saved results from %s: %w", path, err)
	}
	return nil
}

func (all *results) merge(other *results) error {
	if all.Cases == nil {
		*all = results{formatVersion, other.Machine, map[string]*caseResult{}}
	}
	if all.Machine != other.Machine {
		return fmt.Errorf("results from %v cannot join those from %v", other.Machine, all.Machine)
	}
	for name, c := range other.Cases {
		if c == nil || slices.Contains(c.Entries, nil) || c.entry(ortlane) == nil || slices.ContainsFunc(c.Entries, func(e *entry) bool {
			return len(e.Rounds) == 0 || len(e.Rounds) != len(c.Entries[0].Rounds)
		}) {
			return fmt.Errorf("case %s is incomplete; measure it again", name)
		}
	}
	maps.Copy(all.Cases, other.Cases)
	return nil
}

func (all *results) save(path string) error {
	if path == "" {
		return nil
	}
	data, err := json.Marshal(all)
	if err != nil {
		return err
	}
	return os.WriteFile(path, append(data, '\n'), 0o644)
}

func (all *results) filter(keep func(name string) bool) *results {
	kept := maps.Clone(all.Cases)
	maps.DeleteFunc(kept, func(name string, _ *caseResult) bool { return !keep(name) })
	return &results{all.Version, all.Machine, kept}
}

// entry returns nil if the case or the contender was not measured.
func (c *caseResult) entry(contender string) *entry {
	if c != nil {
		for _, e := range c.Entries {
			if e.Contender == contender {
				return e
			}
		}
	}
	return nil
}

func (e *entry) median(of func(round) float64) float64 {
	values := make([]float64, len(e.Rounds))
	for i, r := range e.Rounds {
		values[i] = of(r)
	}
	return median(values)
}

// behind reports whether the contender failed to keep up in at least half of the rounds.
func (e *entry) behind() bool {
	return 2*len(slices.DeleteFunc(slices.Clone(e.Rounds), func(r round) bool { return !r.Behind })) >= len(e.Rounds)
}

func median(values []float64) float64 {
	if len(values) == 0 {
		return math.NaN()
	}
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

// quantile returns, in seconds, the least of the sorted times that has that share at or below it.
func quantile(sorted []time.Duration, share float64) float64 {
	if len(sorted) == 0 {
		return 0
	}
	return sorted[int(math.Ceil(share*float64(len(sorted))))-1].Seconds()
}
