package runtime

import (
	"fmt"

	"github.com/ortlane/ortlane/runtime/device"
)

// Health says whether a runtime can serve. Reading it runs nothing and never waits
// for a run or a load, so it suits a readiness probe.
type Health struct {
	// Ready is set while the runtime is open, some device is ready, and every loaded model is.
	// A full queue does not clear it. A runtime with no model is ready.
	Ready   bool
	Devices []DeviceHealth
	Models  []ModelHealth // in the order of loading
}

// DeviceHealth is the state of one device.
type DeviceHealth struct {
	Name   string
	Ready  bool
	Reason string // why it is out of service
}

// ModelHealth is the state of one model.
type ModelHealth struct {
	Name string
	// Ready is set while the model takes requests and at least one lane serves them.
	Ready bool
	// Lanes counts the lanes that serve now, of WantedLanes.
	Lanes, WantedLanes int
	// Reason says why the model is not ready, or why lanes are missing.
	Reason string
}

// Health reports the state of each device and model.
func (rt *Runtime) Health() Health {
	if !rt.opened() {
		return Health{}
	}
	var health Health
	for _, s := range rt.devices {
		d := DeviceHealth{Name: s.Name(), Ready: true}
		if err := s.Err(); err != nil {
			d.Ready, d.Reason = false, err.Error()
		}
		health.Ready = health.Ready || d.Ready && rt.life.Err() == nil
		health.Devices = append(health.Devices, d)
	}
	for _, m := range rt.loadedModels() {
		model := m.Health()
		health.Ready = health.Ready && model.Ready
		health.Models = append(health.Models, model)
	}
	return health
}

// Health reports whether the model can serve.
func (m *Model) Health() ModelHealth {
	if !m.loaded() {
		return ModelHealth{Reason: errNotLoaded.Error()}
	}
	for {
		// Reload may retire the version while it is read.
		v := m.current.Load()
		health := m.healthOf(v)
		if m.current.Load() == v {
			return health
		}
	}
}

func (m *Model) healthOf(v *version) ModelHealth {
	health := ModelHealth{Name: m.config.Name, WantedLanes: v.lanes}
	for _, p := range v.placements {
		serving, fault := p.Health()
		health.Lanes += serving
		if fault != nil {
			health.Reason = describeFault(p, fault)
		}
	}
	if v.queue.Closed() {
		health.Reason = m.refusal(v).Error()
	} else {
		health.Ready = health.Lanes > 0
	}
	return health
}

func describeFault(p *device.Placement, fault error) string {
	return fmt.Sprintf("a lane on %s failed: %v", p.Device(), fault)
}
