package serve

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"sync"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"

	"github.com/ortlane/ortlane/internal/oip"
	"github.com/ortlane/ortlane/runtime/tensor"
	"github.com/ortlane/ortlane/serve/internal/inference"
)

// admitMessage decodes a message, and counts it as a request in hand until done is called.
func (h *handler) admitMessage(ctx context.Context, message *inference.InferRequest) (_ *request, done func(), err error) {
	callOf(ctx).body.release() // The decoded message takes the place of its bytes.
	if err := h.admission.enter(); err != nil {
		return nil, nil, err
	}
	m := meter{admission: &h.admission}
	done = func() {
		m.release()
		h.admission.leave()
	}
	if err := m.hold(proto.Size(message)); err != nil {
		done()
		return nil, nil, err
	}
	r, err := decodeMessage(message)
	if err != nil {
		done()
		return nil, nil, invalid("%w", err)
	}
	return r, done, nil
}

// inferMessage always answers with raw contents, the only kind that tritonclient reads.
func (h *handler) inferMessage(ctx context.Context, r *request) (*inference.InferResponse, error) {
	outputs, version, err := h.infer(ctx, r)
	if err != nil {
		return nil, err
	}
	response := &inference.InferResponse{ModelName: r.model, ModelVersion: version, Id: r.id}
	for _, t := range outputs {
		raw := t.Bytes()
		if t.Type() == tensor.String {
			raw = oip.AppendRaw(nil, t)
		}
		response.Outputs = append(response.Outputs, &inference.Tensor{Name: t.Name(), Datatype: oip.Datatype(t.Type()), Shape: convertAll[int64](t.Shape())})
		response.RawOutputContents = append(response.RawOutputContents, raw)
	}
	return response, nil
}

type inferStream = connect.BidiStream[inference.InferRequest, inference.StreamInferResponse]

// streamInfer runs a stream's requests side by side, and those of one sequence in their order.
// A request's error is its answer, and does not end the stream. It ends its sequence, whose
// later steps may be on their way, and would be answered from a state that lacks this one.
func (h *handler) streamInfer(ctx context.Context, stream *inferStream) error {
	c := callOf(ctx)
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var running sync.WaitGroup
	defer running.Wait()
	sender := streamSender{handler: h, stream: stream, writer: c.writer, abort: cancel}
	var order turns
	for {
		c.setIdle(true)
		message, err := stream.Receive()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			cancel()
			return err
		}
		id, key := message.Id, sequenceOf(message)
		await, pass := order.take(key)
		answer := func(response *inference.InferResponse, err error) {
			defer pass()
			if err != nil && h.sequences.abandon(key) {
				err = fmt.Errorf("sequence %s has ended, since a step failed: %w", key.id, err)
			}
			sender.send(id, response, err)
		}
		r, done, err := h.admitMessage(ctx, message)
		if err != nil {
			await()
			answer(nil, err)
			continue
		}
		running.Go(func() {
			defer done()
			await()
			answer(h.inferMessage(ctx, r))
		})
	}
}

// sequenceOf also reads a message that will be refused.
func sequenceOf(message *inference.InferRequest) sequenceKey {
	var p parameters
	if p.setAll(map[string]*inference.Parameter{"sequence_id": message.Parameters["sequence_id"]}) != nil {
		return sequenceKey{}
	}
	return sequenceKey{message.ModelName, p.sequence}
}

type streamSender struct {
	handler *handler
	writer  http.ResponseWriter
	abort   func()
	mu      sync.Mutex
	stream  *inferStream
}

// finalResponse tells Triton's clients that a request gets no further answer.
var finalResponse = map[string]*inference.Parameter{"triton_final_response": {Value: &inference.Parameter_BoolParam{BoolParam: true}}}

func (s *streamSender) send(id string, response *inference.InferResponse, err error) {
	message := &inference.StreamInferResponse{InferResponse: response}
	if err != nil {
		message.InferResponse, message.ErrorMessage = &inference.InferResponse{Id: fmt.Sprintf("%.*s", maxIDBytes, id)}, s.handler.grpcError(err).Message()
	}
	message.InferResponse.Parameters = finalResponse
	s.mu.Lock()
	defer s.mu.Unlock()
	s.handler.limitWrite(s.writer)
	if s.stream.Send(message) != nil {
		s.abort()
	}
	_ = http.NewResponseController(s.writer).SetWriteDeadline(time.Time{}) // It would end an idle stream.
}

// turns keeps the requests of each sequence in the order in which they came.
type turns struct {
	mu   sync.Mutex
	last map[sequenceKey]chan struct{}
}

// take returns a function that waits for the request before, and one that lets the next go.
func (t *turns) take(key sequenceKey) (await, pass func()) {
	if key.id == "" {
		return func() {}, func() {}
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.last == nil {
		t.last = map[sequenceKey]chan struct{}{}
	}
	before, own := t.last[key], make(chan struct{})
	t.last[key] = own
	await = func() {
		if before != nil {
			<-before
		}
	}
	return await, func() {
		close(own)
		t.mu.Lock()
		defer t.mu.Unlock()
		if t.last[key] == own {
			delete(t.last, key)
		}
	}
}
