// Package serve answers for a runtime's models over HTTP and gRPC, and has a client for that.
//
// [NewHandler] speaks the Open Inference Protocol as Triton and KServe do, OpenAI's
// /v1/embeddings, and the /embed and /rerank of text-embeddings-inference. It has no queue of its
// own: each request is one call of the model, and calls that arrive together share runs.
package serve

import (
	"cmp"
	"net/http"
	"strings"
	"time"

	"go.opentelemetry.io/otel/propagation"
	"golang.org/x/sync/semaphore"

	"github.com/ortlane/ortlane/runtime"
	"github.com/ortlane/ortlane/serve/repository"
	"github.com/ortlane/ortlane/text"
)

// Config says what a handler serves, and to whom. Its zero value is a good default.
type Config struct {
	// Repository adds its models, with their versions. The runtime's other models are version 1.
	Repository *repository.Repository
	// Embedder answers /v1/embeddings and /embed, whatever model a request names.
	Embedder *text.Embedder
	// Reranker answers /rerank.
	Reranker *text.Reranker

	// Key must come with every request but the health probes, as "Authorization: Bearer KEY".
	// With none, whoever reaches the handler may use it.
	Key string
	// Hosts lists the names, such as "models.example.com", by which a handler without a Key may be
	// called, besides IP addresses and names without a dot. Any other name could be a web page's own.
	Hosts []string

	// MaxRequests bounds the requests in hand; more get 429. 0 means 1,024.
	MaxRequests int
	// MaxBodyBytes bounds one request, also after decompression. 0 means 64 MiB.
	MaxBodyBytes int
	// MaxBytes bounds the bodies of all requests in hand; more get 429. 0 means 8 × MaxBodyBytes.
	MaxBytes int
	// MaxSequences bounds the open sequences of all models; a further one gets 429. 0 means 65,536.
	MaxSequences int
	// TransferTimeout is how long a client may take to send a body, or to read an answer. 0 means 1 minute.
	TransferTimeout time.Duration
	// SequenceTimeout ends a sequence that has had no request for so long. 0 means 1 minute.
	SequenceTimeout time.Duration

	// Propagator reads the trace context of a request for the runtime's Tracer. Nil means W3C's traceparent.
	Propagator propagation.TextMapPropagator
}

type handler struct {
	rt        *runtime.Runtime
	cfg       Config
	access    access
	admission admission
	sequences sequences
	metrics   *metrics
	http      http.ServeMux
	grpc      map[string]http.Handler // by path
}

// NewHandler returns a handler for the models of rt by their names, including those loaded later.
// It owns nothing, and needs no closing. It answers gRPC where its server speaks HTTP/2, as one
// from [NewServer] does.
func NewHandler(rt *runtime.Runtime, cfg Config) http.Handler {
	cfg.MaxRequests = positiveOr(cfg.MaxRequests, 1024)
	cfg.MaxBodyBytes = positiveOr(cfg.MaxBodyBytes, 64<<20)
	cfg.MaxBytes = positiveOr(cfg.MaxBytes, 8*min(cfg.MaxBodyBytes, 1<<40))
	cfg.MaxBodyBytes = min(cfg.MaxBodyBytes, cfg.MaxBytes)
	cfg.MaxSequences = positiveOr(cfg.MaxSequences, 1<<16)
	cfg.TransferTimeout = positiveOr(cfg.TransferTimeout, time.Minute)
	cfg.SequenceTimeout = positiveOr(cfg.SequenceTimeout, time.Minute)
	if cfg.Propagator == nil {
		cfg.Propagator = propagation.TraceContext{}
	}
	h := &handler{
		rt: rt, cfg: cfg, access: newAccess(cfg), metrics: newMetrics(rt),
		admission: admission{maxRequests: cfg.MaxRequests, maxBodyBytes: cfg.MaxBodyBytes, maxBytes: cfg.MaxBytes},
		sequences: sequences{timeout: cfg.SequenceTimeout, slots: semaphore.NewWeighted(int64(cfg.MaxSequences)), open: map[sequenceKey]*sequence{}},
	}
	h.routeInference()
	h.routeText()
	h.routeGRPC()
	scrape := h.metrics.handler()
	h.http.HandleFunc("GET /metrics", func(w http.ResponseWriter, r *http.Request) {
		h.limitWrite(w)
		scrape.ServeHTTP(w, r)
	})
	h.http.HandleFunc("/", h.answer(func(r *http.Request) (any, error) { return nil, noEndpoint(r) }))
	return h
}

func positiveOr[T int | time.Duration](value, otherwise T) T { return cmp.Or(max(value, 0), otherwise) }

func (h *handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.ContentLength != 0 {
		_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(h.cfg.TransferTimeout)) // A wrapper may not offer it.
	}
	if strings.HasPrefix(r.URL.Path, grpcService) {
		h.serveGRPC(w, r)
	} else if err := h.access.check(r); err != nil {
		h.refuse(w, r, err)
	} else {
		h.http.ServeHTTP(w, r)
	}
}
