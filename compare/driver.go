package main

import (
	"context"
	"iter"
)

// server is a contender in this process. All of them are driven by the same code.
type server interface {
	// call answers one of the model's requests. Unless keep is set, it may return no output.
	call(ctx context.Context, request int, keep bool) ([]float32, error)
	// infer answers a row that came from elsewhere.
	infer(ctx context.Context, row []float32) ([]float32, error)
	// stream answers all requests, and hands the answers to sink on the calling goroutine.
	stream(ctx context.Context, requests iter.Seq[int], sink func(answer))
	close()
}

// caller is what most loads need of a server, and all that an HTTP client offers.
type caller interface {
	call(ctx context.Context, request int, keep bool) ([]float32, error)
}

// driver plays turns on a server.
type driver struct {
	*model
	server server
	front  *httpFront // started by the first turn that needs it
	search rateSearch
}

func (m *model) drive(s server) player {
	d := &driver{model: m, server: s}
	return player{play: d.play, close: d.close}
}

func (d *driver) play(ctx context.Context, t turn) (sample, error) {
	c, err := d.callerFor(ctx, t)
	switch {
	case err != nil:
		return sample{}, err
	case t.kind == poisson:
		return d.steadyArrivals(ctx, c, t)
	case t.kind == inTime:
		return d.search.highestRate(ctx, d.model, c, t)
	case t.kind == overload:
		return d.overloaded(ctx, c, t)
	case t.kind == urgent:
		return d.urgentRequests(ctx, c, t)
	case t.kind == behindLarge:
		return d.behindLarge(ctx, c, t)
	case t.kind == oneStream:
		return d.streamed(ctx, d.server, t)
	case t.count > 0:
		return d.countedLoop(ctx, c, t)
	}
	return d.timedLoop(c, t)
}

func (d *driver) callerFor(ctx context.Context, t turn) (_ caller, err error) {
	if !t.http {
		return d.server, nil
	}
	if d.front == nil {
		d.front, err = d.serveHTTP(ctx, d.server)
	}
	return d.front, err
}

func (d *driver) close() {
	if d.front != nil {
		d.front.close()
	}
	d.server.close()
}
