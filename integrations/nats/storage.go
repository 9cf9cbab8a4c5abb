package nats

import (
	"cmp"
	"context"
	"maps"

	"github.com/nats-io/nats.go/jetstream"
)

// A job leaves the store only once its result is in it, so jobs must never fill it.

// share is the default size of a stream: a part of the free storage, up to a ceiling.
type share struct{ ceiling, parts int64 }

var (
	jobShare = share{ceiling: 1 << 30, parts: 4}
	// resultShare applies only where the account demands a size.
	resultShare = share{ceiling: 32 << 30, parts: 2}
)

const leastStreamBytes = 16 << 10

// sizedKey marks a queue that a worker has given a size, so that an operator's later choice stays.
const sizedKey = "ortlane.sized"

type streamWriter func(context.Context, jetstream.StreamConfig) (jetstream.Stream, error)

// reserve writes a stream with its share as max_bytes, trying none below least. A server tells no
// client how large its store is, but refuses to reserve more than is free, so this asks for ever less.
func (l *link) reserve(ctx context.Context, write streamWriter, cfg jetstream.StreamConfig, s share, least int64) (stream jetstream.Stream, err error) {
	for size := s.ceiling; ; size /= 2 {
		cfg.MaxBytes = size * s.parts
		stream, err = write(ctx, cfg)
		if err == nil {
			cfg.MaxBytes = size
			return l.js.UpdateStream(ctx, cfg)
		}
		if !cannotReserve(err) || size/2 < least {
			return stream, err
		}
	}
}

func (l *link) createJobs(ctx context.Context, cfg jetstream.StreamConfig) (jetstream.Stream, error) {
	if cfg.MaxBytes > 0 {
		return l.js.CreateStream(ctx, cfg)
	}
	return l.reserve(ctx, l.js.CreateStream, cfg, jobShare, leastStreamBytes)
}

func (l *link) createResults(ctx context.Context, cfg jetstream.StreamConfig) (jetstream.Stream, error) {
	stream, err := l.js.CreateStream(ctx, cfg)
	if refused(err, codeMaxBytesRequired) {
		return l.reserve(ctx, l.js.CreateStream, cfg, resultShare, leastStreamBytes)
	}
	return stream, err
}

// unsized reports a queue that an earlier release made without a limit in bytes.
func unsized(cfg jetstream.StreamConfig) bool {
	return cfg.MaxBytes <= 0 && cfg.Metadata[sizedKey] == ""
}

// sizeOldQueue limits an unsized queue to want bytes, or for 0 to its share. A queue over half of
// the limit is left for later, since its jobs may still take the room that results need.
func (l *link) sizeOldQueue(ctx context.Context, jobs jetstream.Stream, want int64) (jetstream.Stream, error) {
	cfg, least := jobs.CachedInfo().Config, max(2*int64(jobs.CachedInfo().State.Bytes), leastStreamBytes)
	if !unsized(cfg) || least > cmp.Or(want, jobShare.ceiling) {
		return jobs, nil
	}
	cfg.MaxBytes, cfg.Metadata = want, maps.Clone(cfg.Metadata)
	cfg.Metadata[sizedKey] = "true"
	cfg.Discard = jetstream.DiscardNew // Under the other policy, the server deletes the jobs above the limit.
	if want > 0 {
		return l.js.UpdateStream(ctx, cfg)
	}
	sized, err := l.reserve(ctx, l.js.UpdateStream, cfg, jobShare, least)
	if cannotReserve(err) {
		return jobs, nil
	}
	return sized, err
}
