package prometheus

import (
	"slices"
	"strings"
	"sync"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/ortlane/ortlane/runtime"
)

// NewCollector returns a collector for the devices of rt and all its models, including
// those that are loaded later.
//
// Models that were given one name share their series, which add them up. Closing one of them does not
// lower the counters, and the series end when the last is closed. To register the
// collectors of several runtimes together, label each with [prometheus.WrapRegistererWith].
func NewCollector(rt *runtime.Runtime) prometheus.Collector { return &collector{runtime: rt} }

type collector struct {
	runtime *runtime.Runtime

	mu       sync.Mutex
	families map[string]*family // as of the last scrape
}

// family is the models of one name.
type family struct {
	models []*runtime.Model
	closed totals // of those that have left since the name appeared
}

// Describe implements [prometheus.Collector].
func (c *collector) Describe(out chan<- *prometheus.Desc) {
	for _, m := range slices.Concat(counters, gauges) {
		out <- m.desc
	}
	for _, desc := range []*prometheus.Desc{batchRows, queueWait, modelReady, lanesUp, deviceReady, arenaHeld, arenaUsed} {
		out <- desc
	}
}

// Collect implements [prometheus.Collector].
func (c *collector) Collect(out chan<- prometheus.Metric) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.follow()
	for name, f := range c.families {
		f.collect(out, name)
	}
	for _, device := range c.runtime.Health().Devices {
		out <- gauge(deviceReady, oneIf(device.Ready), device.Name)
		if arena, err := c.runtime.ArenaStats(device.Name); err == nil {
			out <- gauge(arenaHeld, float64(arena.TotalAllocated), device.Name)
			out <- gauge(arenaUsed, float64(arena.InUse), device.Name)
		}
	}
}

// follow brings the families up to date with the runtime's models.
func (c *collector) follow() {
	families := map[string]*family{}
	for _, m := range c.runtime.Models() {
		// A label that is not UTF-8 would fail the scrape.
		name := strings.ToValidUTF8(m.Name(), "\uFFFD")
		if families[name] == nil {
			families[name] = &family{closed: newTotals()}
		}
		families[name].models = append(families[name].models, m)
	}
	for name, before := range c.families {
		if now := families[name]; now != nil {
			now.closed = before.closed
			for _, m := range before.models {
				if !slices.Contains(now.models, m) {
					now.closed.add(m.Stats())
				}
			}
		}
	}
	c.families = families
}

func (f *family) collect(out chan<- prometheus.Metric, name string) {
	sum, levels := f.closed.clone(), make([]float64, len(gauges))
	ready, lanes := false, 0
	for _, m := range f.models {
		stats, health := m.Stats(), m.Health()
		sum.add(stats)
		for i, g := range gauges {
			levels[i] += g.read(stats)
		}
		ready, lanes = ready || health.Ready, lanes+health.Lanes
	}
	sum.collect(out, name)
	for i, g := range gauges {
		out <- g.with(prometheus.GaugeValue, levels[i], name)
	}
	out <- gauge(modelReady, oneIf(ready), name)
	out <- gauge(lanesUp, float64(lanes), name)
}

func gauge(desc *prometheus.Desc, value float64, label string) prometheus.Metric {
	return prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, value, label)
}

func oneIf(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}
