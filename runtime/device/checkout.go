package device

import (
	"cmp"
	"errors"

	"github.com/ortlane/ortlane/runtime/lane"
)

// CheckOut lends a lane that serves no queue. It must be checked in, and the placement
// must not have been unloaded.
func (p *Placement) CheckOut() (l *lane.Lane, err error) {
	err = p.supervisor.ask(func() (err error) {
		if last := len(p.spare) - 1; last >= 0 && load(&p.supervisor.lost) == nil {
			l, p.spare = p.spare[last], p.spare[:last]
		} else if l, err = p.newLane(); err != nil {
			return err
		}
		p.lent.Add(1)
		return nil
	})
	return l, err
}

// CheckIn takes a lane back, and keeps a few reusable ones, without their buffers.
func (p *Placement) CheckIn(l *lane.Lane, reusable bool) {
	if reusable {
		l.Reset()
	}
	p.supervisor.tell(func() {
		p.lent.Add(-1)
		if reusable && !p.unloading && len(p.spare) < p.config.Lanes {
			p.spare = append(p.spare, l)
			return
		}
		p.closeLane(l)
		p.releaseIfUnused()
	})
}

// ReportLost tells the supervisor that a lane which is checked out found the device lost.
func (p *Placement) ReportLost(cause error) {
	p.supervisor.tell(func() { p.supervisor.takeOutOfService(cause) })
}

// NoteFault is ReportLost, if err says so.
func (p *Placement) NoteFault(err error) {
	if errors.Is(err, lane.ErrDeviceLost) {
		p.ReportLost(err)
	}
}

// ByLeases orders placements by the lanes that they have lent, those on lost devices last.
func ByLeases(a, b *Placement) int { return cmp.Compare(a.leaseCost(), b.leaseCost()) }

func (p *Placement) leaseCost() uint64 {
	if p.supervisor.Err() != nil {
		return 1 << 63
	}
	return uint64(p.lent.Load())
}
