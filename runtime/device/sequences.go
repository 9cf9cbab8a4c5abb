package device

import (
	"cmp"
	"math"

	"github.com/ortlane/ortlane/runtime/internal/kvcache"
)

// SequenceBudget returns the budget that the sequences of all models on the device share.
func (s *Supervisor) SequenceBudget() *kvcache.Budget { return s.sequences }

// SequenceBudget returns that of the placement's device.
func (p *Placement) SequenceBudget() *kvcache.Budget { return p.supervisor.sequences }

// Err says why the placement's device is out of service, or is nil.
func (p *Placement) Err() error { return p.supervisor.Err() }

// CacheDevice describes the placement to a pool of caches.
func (p *Placement) CacheDevice() kvcache.Device {
	return kvcache.Device{Costs: &p.costs, Lanes: p.config.Lanes, Shrink: func() { p.supervisor.reclaim() }}
}

// BySequences orders placements by the memory that their devices' sequences claim, those on lost devices last.
func BySequences(a, b *Placement) int { return cmp.Compare(a.sequenceCost(), b.sequenceCost()) }

func (p *Placement) sequenceCost() int64 {
	if p.Err() != nil {
		return math.MaxInt64
	}
	return p.SequenceBudget().Claimed()
}
