package nats

import (
	"context"
	"fmt"

	"github.com/ortlane/ortlane/integrations/nats/internal/wire"
)

// A job that kills its worker takes the others in hand with it, so deliveries alone cannot
// show which is guilty. A job that keeps coming back therefore runs alone, and each such
// attempt is recorded beforehand. The server counts a clean hand-back as it does a crash,
// so those are recorded too, and subtracted.
const (
	sharedDeliveries = 2
	loneAttempts     = 2
	// maxDeliveries ends a job even if those records expire between its attempts.
	maxDeliveries = 100
)

func (p *puller) readReturns(ctx context.Context, j *job) (wire.Returns, error) {
	none := wire.Returns{Sequence: j.sequence}
	if j.deliveries == 1 {
		return none, nil
	}
	record, err := p.last(ctx, p.names.ResultStream, p.names.Attempts+j.id)
	if record == nil || err != nil {
		return none, err
	}
	return record.Returns(j.sequence), nil
}

// awaitReturns is readReturns, however long that takes.
func (p *puller) awaitReturns(j *job) (returns wire.Returns, err error) {
	err = p.retry(p.working, p.repairing("cannot read a job's attempts"), func() (err error) {
		returns, err = p.readReturns(p.working, j)
		return err
	})
	return returns, err
}

// recordAttempt returns which lone attempt this is. The stream's de-duplication does the counting.
func (p *puller) recordAttempt(j *job, returns wire.Returns) (attempt uint64, err error) {
	for attempt = 1; attempt <= loneAttempts; attempt++ {
		// No job's id has a space, so this cannot pass for a result's.
		id := fmt.Sprintf("attempt %d %d %s", returns.Alone+attempt, j.sequence, j.id)
		used, err := p.keep(address(p.names.Attempts+j.id, id, wire.EncodeReturns(returns)))
		if err != nil || !used {
			return attempt, err
		}
	}
	return attempt, nil
}

// recordReturn tries only once, since the worker is stopping.
func (p *puller) recordReturn(j *job) {
	if !p.conn.IsConnected() {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), serverTimeout)
	defer cancel()
	returns, err := p.readReturns(ctx, j)
	if err == nil {
		returns.All++
		if j.attempted {
			returns.Alone++
		}
		_, err = p.js.PublishMsg(ctx, address(p.names.Attempts+j.id, "", wire.EncodeReturns(returns)))
	}
	if err != nil {
		p.log.Debug("a hand-back was not recorded, and counts as a crash", "job", j.id, "error", err)
	}
}
