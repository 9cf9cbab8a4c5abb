package nats

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/ortlane/ortlane/integrations/nats/internal/wire"
)

// The keys of a stream's metadata. The signature is there so that a client can start while no worker runs.
const (
	versionKey   = "ortlane.version"
	signatureKey = "ortlane.model"
)

// jobDuplicates covers a sender's retries. A job that is stored twice still has one result.
const jobDuplicates = 2 * time.Minute

// queue is a model's streams and consumer as the server has them.
type queue struct {
	QueueConfig
	consumer jetstream.ConsumerConfig
	unsized  bool
}

// provision creates what is missing of the model's streams and consumer, and returns their
// settings. Whatever an operator has changed in those that exist stays.
func (l *link) provision(ctx context.Context, want QueueConfig, signature wire.Signature) (queue, error) {
	ttl := cmp.Or(want.ResultTTL, 10*time.Minute)
	version, model := strconv.Itoa(wire.Version), string(wire.EncodeSignature(signature).Body)
	results, err := l.ensureStream(ctx, l.createResults, jetstream.StreamConfig{
		Name:        l.names.ResultStream,
		Subjects:    []string{l.names.Results + ">", l.names.Attempts + ">"},
		MaxBytes:    int64(want.ResultBytes),
		MaxAge:      ttl,
		Duplicates:  ttl,
		Discard:     jetstream.DiscardNew,
		Replicas:    want.Replicas,
		AllowDirect: true,
		// The server announces a result only once it has stored it, and never a duplicate.
		RePublish: &jetstream.RePublish{Source: l.names.Results + ">", Destination: l.names.Done + ">"},
		Metadata:  map[string]string{versionKey: version},
	})
	if refusedFor(err, codeInvalidStream, "duplicates window") {
		// A shorter window alone would let a job have a second result.
		err = fmt.Errorf("%w; lower ResultTTL from %v to that limit, or raise the server's duplicate_window", err, ttl)
	}
	if err != nil {
		return queue{}, err
	}
	jobs, err := l.ensureStream(ctx, l.createJobs, jetstream.StreamConfig{
		Name:       l.names.JobStream,
		Subjects:   []string{l.names.Jobs + ">"},
		Retention:  jetstream.WorkQueuePolicy,
		MaxMsgs:    int64(cmp.Or(want.Size, 1<<20)),
		MaxBytes:   int64(want.JobBytes),
		Discard:    jetstream.DiscardNew,
		Duplicates: min(jobDuplicates, ttl),
		Replicas:   want.Replicas,
		Metadata:   map[string]string{versionKey: version, signatureKey: model, sizedKey: "true"},
	})
	if err != nil {
		return queue{}, err
	}
	jobs, err = l.sizeOldQueue(ctx, jobs, int64(want.JobBytes))
	if err != nil {
		return queue{}, streamError(l.names.JobStream, err)
	}
	consumer, err := jobs.Consumer(ctx, wire.Group)
	if errors.Is(err, jetstream.ErrConsumerNotFound) {
		consumer, err = jobs.CreateConsumer(ctx, jetstream.ConsumerConfig{
			Durable:   wire.Group,
			AckPolicy: jetstream.AckExplicitPolicy,
			AckWait:   cmp.Or(want.AckWait, 30*time.Second),
			// The server would give up on a job without a result, so the workers decide when to.
			MaxDeliver: -1,
			// Each worker bounds itself. The defaults, 1,000 and 512, would bound them all together.
			MaxAckPending: -1,
			MaxWaiting:    1 << 16,
		})
	}
	if err != nil {
		return queue{}, fmt.Errorf("consumer %s of stream %s: %w", wire.Group, l.names.JobStream, err)
	}

	stored, kept := jobs.CachedInfo().Config, results.CachedInfo().Config
	have := QueueConfig{
		Size: int(stored.MaxMsgs), JobBytes: int(stored.MaxBytes), ResultBytes: int(kept.MaxBytes),
		AckWait: consumer.CachedInfo().Config.AckWait, ResultTTL: kept.MaxAge, Replicas: stored.Replicas,
	}
	if err := cmp.Or(
		agrees("Size", want.Size, have.Size), agrees("AckWait", want.AckWait, have.AckWait),
		agrees("JobBytes", want.JobBytes, have.JobBytes), agrees("ResultBytes", want.ResultBytes, have.ResultBytes),
		agrees("ResultTTL", want.ResultTTL, have.ResultTTL), agrees("Replicas", want.Replicas, have.Replicas),
	); err != nil {
		return queue{}, fmt.Errorf("%w; leave the setting out, or edit the streams %s and %s", err, l.names.JobStream, l.names.ResultStream)
	}
	if stored.Metadata[signatureKey] != model {
		stored.Metadata[signatureKey] = model
		if _, err := l.js.UpdateStream(ctx, stored); err != nil {
			return queue{}, streamError(stored.Name, err)
		}
	}
	return queue{have, consumer.CachedInfo().Config, unsized(stored)}, nil
}

func agrees[T int | time.Duration](field string, want, have T) error {
	if want != 0 && want != have {
		return fmt.Errorf("the queue exists with %s %v, not %v", field, have, want)
	}
	return nil
}

func (l *link) ensureStream(ctx context.Context, create streamWriter, cfg jetstream.StreamConfig) (jetstream.Stream, error) {
	stream, err := l.stream(ctx, cfg.Name)
	if !errors.Is(err, jetstream.ErrStreamNotFound) {
		return stream, err
	}
	stream, err = create(ctx, cfg)
	if errors.Is(err, jetstream.ErrStreamNameAlreadyInUse) { // Another worker was quicker.
		return l.stream(ctx, cfg.Name)
	}
	if cannotReserve(err) {
		err = fmt.Errorf("%w; give the server more storage, or lower JobBytes or ResultBytes", err)
	}
	return stream, streamError(cfg.Name, err)
}

// stream looks up a stream, and refuses one in a format that this program does not know.
func (l *link) stream(ctx context.Context, name string) (jetstream.Stream, error) {
	stream, err := l.js.Stream(ctx, name)
	if err == nil {
		err = wire.CheckVersion(stream.CachedInfo().Config.Metadata[versionKey])
	}
	return stream, streamError(name, err)
}

func streamError(name string, err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, nats.ErrNoResponders), errors.Is(err, jetstream.ErrJetStreamNotEnabled), errors.Is(err, jetstream.ErrJetStreamNotEnabledForAccount):
		return fmt.Errorf("durable jobs need JetStream; start the server with -js, or use requests only: %w", err)
	}
	return fmt.Errorf("stream %s: %w", name, err)
}

// storedSignature returns the signature that the last worker to start left with the queue.
func storedSignature(jobs jetstream.Stream) (wire.Signature, error) {
	stored := jobs.CachedInfo().Config.Metadata
	return wire.DecodeSignature(wire.Message{
		Header: map[string][]string{wire.VersionHeader: {stored[versionKey]}},
		Body:   []byte(stored[signatureKey]),
	})
}
