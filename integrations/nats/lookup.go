package nats

import (
	"context"
	"encoding/json"
	"errors"
	"math"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/ortlane/ortlane/integrations/nats/internal/wire"
)

// stored is a message in a stream.
type stored struct {
	wire.Message
	sequence uint64
}

// last returns a subject's last message, or nil if it has none. It asks the stream's leader: the
// client library would ask any replica, and one that lags misses what has just been stored.
func (l *link) last(ctx context.Context, stream, subject string) (*stored, error) {
	ctx, cancel := context.WithTimeout(ctx, serverTimeout)
	defer cancel()
	request, err := json.Marshal(map[string]string{"last_by_subj": subject})
	if err != nil {
		return nil, err
	}
	reply, err := l.conn.RequestWithContext(ctx, l.api+"STREAM.MSG.GET."+stream, request)
	if err != nil {
		return nil, err
	}
	var answer struct {
		Error   *jetstream.APIError `json:"error"`
		Message struct {
			Sequence uint64 `json:"seq"`
			Header   []byte `json:"hdrs"`
			Body     []byte `json:"data"`
		} `json:"message"`
	}
	err = json.Unmarshal(reply.Data, &answer)
	switch {
	case err != nil:
		return nil, err
	case answer.Error != nil && answer.Error.ErrorCode == jetstream.JSErrCodeMessageNotFound:
		return nil, nil
	case answer.Error != nil:
		return nil, answer.Error
	}
	m := &stored{wire.Message{Body: answer.Message.Body}, answer.Message.Sequence}
	if len(answer.Message.Header) > 0 {
		m.Header, err = nats.DecodeHeadersMsg(answer.Message.Header)
	}
	return m, err
}

// holding is what the server has under an id. Either may be nil.
type holding struct{ job, result *stored }

func (h holding) empty() bool { return h.job == nil && h.result == nil }

// digest returns that of the id's job, or "" if it is not known.
func (h holding) digest() string {
	if h.result != nil {
		return h.result.Digest()
	}
	request, err := wire.DecodeRequest(h.job.Message, math.MaxInt32)
	if err != nil {
		return wire.NoRequest
	}
	return request.Digest()
}

// find looks for the job and then for its result. A result is stored before its job is
// removed, so in that order a job that finishes meanwhile is not missed.
func (l *link) find(ctx context.Context, id string) (h holding, err error) {
	h.job, err = l.unfinishedJob(ctx, id)
	if err == nil {
		h.result, err = l.last(ctx, l.names.ResultStream, l.names.Results+id)
	}
	return h, err
}

// unfinishedJob passes over a finished job that a killed server has kept in its stream.
func (l *link) unfinishedJob(ctx context.Context, id string) (*stored, error) {
	job, err := l.last(ctx, l.names.JobStream, l.names.Jobs+id)
	if job == nil || err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, serverTimeout)
	defer cancel()
	consumer, err := l.js.Consumer(ctx, l.names.JobStream, wire.Group)
	switch {
	case errors.Is(err, jetstream.ErrConsumerNotFound): // The next worker creates it.
		return job, nil
	case err != nil || job.sequence <= consumer.CachedInfo().AckFloor.Stream:
		return nil, err
	}
	return job, nil
}
