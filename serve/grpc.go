package serve

import (
	"compress/gzip"
	"compress/zlib"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"net/http"
	"slices"
	"time"

	"connectrpc.com/connect"

	"github.com/ortlane/ortlane/internal/oip"
	"github.com/ortlane/ortlane/serve/internal/inference"
)

const grpcService = "/inference.GRPCInferenceService/"

func (h *handler) routeGRPC() {
	options := connect.WithHandlerOptions(
		connect.WithCodec(codec{}), connect.WithReadMaxBytes(h.cfg.MaxBodyBytes),
		connect.WithCompression("gzip", h.decompressor("gzip"), func() connect.Compressor { return gzip.NewWriter(nil) }),
		connect.WithCompression("deflate", h.decompressor("deflate"), func() connect.Compressor { return zlib.NewWriter(nil) }),
		// Clients accept compression whether or not they want it, and it costs more than most runs.
		connect.WithCompressMinBytes(math.MaxInt),
	)
	h.grpc = map[string]http.Handler{
		grpcService + "ModelStreamInfer": connect.NewBidiStreamHandler(grpcService+"ModelStreamInfer", h.streamInfer, options),
	}
	unary(h, options, "ServerLive", func(context.Context, *inference.Empty) (*inference.ReadyResponse, error) {
		return &inference.ReadyResponse{Ready: true}, nil
	})
	unary(h, options, "ServerReady", func(context.Context, *inference.Empty) (*inference.ReadyResponse, error) {
		return &inference.ReadyResponse{Ready: h.serverReady() == nil}, nil
	})
	unary(h, options, "ServerMetadata", func(context.Context, *inference.Empty) (*inference.ServerMetadataResponse, error) {
		return serverMetadata(), nil
	})
	unary(h, options, "ModelReady", func(ctx context.Context, r *inference.ModelRequest) (*inference.ReadyResponse, error) {
		return &inference.ReadyResponse{Ready: h.modelReady(ctx, r.Name, r.Version) == nil}, nil
	})
	unary(h, options, "ModelMetadata", func(ctx context.Context, r *inference.ModelRequest) (*inference.ModelMetadataResponse, error) {
		d, err := h.describe(ctx, r.Name, r.Version)
		return metadataMessage(d.metadata()), err
	})
	unary(h, options, "ModelConfig", func(ctx context.Context, r *inference.ModelRequest) (*inference.ModelConfigResponse, error) {
		d, err := h.describe(ctx, r.Name, r.Version)
		return configMessage(d.config()), err
	})
	unary(h, options, "ModelInfer", func(ctx context.Context, message *inference.InferRequest) (*inference.InferResponse, error) {
		r, done, err := h.admitMessage(ctx, message)
		if err != nil {
			return nil, err
		}
		callOf(ctx).answered = done
		return h.inferMessage(ctx, r)
	})
	unary(h, options, "RepositoryIndex", func(_ context.Context, r *inference.RepositoryIndexRequest) (*inference.RepositoryIndexResponse, error) {
		return &inference.RepositoryIndexResponse{Models: h.index(r.Ready)}, nil
	})
	unary(h, options, "RepositoryModelLoad", func(ctx context.Context, r *inference.RepositoryModelRequest) (*inference.Empty, error) {
		return &inference.Empty{}, h.load(ctx, r.ModelName, slices.Collect(maps.Keys(r.Parameters)))
	})
	unary(h, options, "RepositoryModelUnload", func(_ context.Context, r *inference.RepositoryModelRequest) (*inference.Empty, error) {
		return &inference.Empty{}, h.unload(r.ModelName)
	})
}

func unary[Request, Response any](h *handler, options connect.HandlerOption, method string, serve func(context.Context, *Request) (*Response, error)) {
	h.grpc[grpcService+method] = connect.NewUnaryHandlerSimple(grpcService+method, func(ctx context.Context, r *Request) (*Response, error) {
		response, err := serve(ctx, r)
		h.limitWrite(callOf(ctx).writer)
		if err != nil {
			return nil, h.grpcError(err)
		}
		return response, nil
	}, options)
}

func (h *handler) grpcError(err error) *connect.Error {
	s := statusOf(err)
	h.metrics.countError(s.http)
	return connect.NewError(s.grpc, errors.New(errorText(err)))
}

func (h *handler) serveGRPC(w http.ResponseWriter, r *http.Request) {
	// Connect's other protocols are made for browsers.
	if t := r.Header.Get("Content-Type"); r.Method != http.MethodPost || t != "application/grpc" && t != "application/grpc+proto" {
		h.refuse(w, r, invalid("this path takes only gRPC, with protobuf messages"))
		return
	}
	method := h.grpc[r.URL.Path]
	var refusal error
	if err := h.access.check(r); err != nil {
		refusal = h.grpcError(err)
	} else if method == nil {
		refusal = connect.NewError(connect.CodeUnimplemented, fmt.Errorf("ortlane has no method %.100q", r.URL.Path))
	}
	if refusal != nil {
		_ = connect.NewErrorWriter().Write(w, r, refusal) // The client has left.
		return
	}
	c := &call{handler: h, writer: w, body: meter{admission: &h.admission, source: r.Body}, Closer: r.Body}
	if isProbe(r.URL.Path) { // Anybody may send one, so it must not use up the bytes of others.
		c.body.source = http.MaxBytesReader(w, r.Body, 64)
	}
	defer c.end()
	r = r.WithContext(context.WithValue(h.traced(r), callKey{}, c))
	r.Body = c
	method.ServeHTTP(w, r)
}

// call is the body of a gRPC call, under the limits on bytes and on slow clients.
type call struct {
	io.Closer
	handler *handler
	writer  http.ResponseWriter
	body    meter
	idle    bool // between the messages of a stream, which may take any time
	// answered, if set, is called once the answer is written, which a slow client keeps in memory until then.
	answered func()
}

func (c *call) end() {
	c.body.release()
	if c.answered != nil {
		c.answered()
	}
}

type callKey struct{}

func callOf(ctx context.Context) *call { return ctx.Value(callKey{}).(*call) }

func (c *call) Read(p []byte) (int, error) {
	n, err := c.handler.readMetered(&c.body, p)
	if c.idle && n > 0 {
		c.setIdle(false)
	}
	return n, err
}

func (c *call) setIdle(idle bool) {
	var deadline time.Time
	if !idle {
		deadline = time.Now().Add(c.handler.cfg.TransferTimeout)
	}
	c.idle = idle
	_ = http.NewResponseController(c.writer).SetReadDeadline(deadline) // A wrapper may not offer it.
}

// readMetered gives the meter's refusals their codes, which connect passes on.
func (h *handler) readMetered(m *meter, p []byte) (int, error) {
	n, err := m.Read(p)
	if isRefusal(err) {
		return n, h.grpcError(err)
	}
	return n, err
}

// decompressor counts what a message expands to, while it does.
type decompressor struct {
	handler  *handler
	encoding string
	meter    meter
}

func (h *handler) decompressor(encoding string) func() connect.Decompressor {
	return func() connect.Decompressor { return &decompressor{h, encoding, meter{admission: &h.admission}} }
}

func (d *decompressor) Reset(source io.Reader) (err error) {
	d.meter.source, err = decompress(d.encoding, source)
	return err
}

func (d *decompressor) Read(p []byte) (int, error) { return d.handler.readMetered(&d.meter, p) }

func (d *decompressor) Close() error {
	d.meter.release()
	return nil
}

func metadataMessage(m modelMetadata) *inference.ModelMetadataResponse {
	convert := func(specs []tensorMetadata) (tensors []*inference.Tensor) {
		for _, s := range specs {
			tensors = append(tensors, &inference.Tensor{Name: s.Name, Datatype: s.Datatype, Shape: convertAll[int64](s.Shape)})
		}
		return tensors
	}
	return &inference.ModelMetadataResponse{Name: m.Name, Versions: m.Versions, Platform: oip.Platform, Inputs: convert(m.Inputs), Outputs: convert(m.Outputs)}
}

func configMessage(c modelConfig) *inference.ModelConfigResponse {
	config := &inference.ModelConfigResponse_Config{Name: c.Name, Platform: c.Platform, Backend: c.Backend, MaxBatchSize: int32(c.MaxBatchSize), SequenceBatching: c.SequenceBatching}
	code := func(t tensorConfig) int32 { return int32(slices.Index(tritonTypes, t.DataType)) }
	for _, t := range c.Input {
		config.Input = append(config.Input, &inference.ModelConfigResponse_Input{Name: t.Name, DataType: code(t), Dims: convertAll[int64](t.Dims), Optional: t.Optional})
	}
	for _, t := range c.Output {
		config.Output = append(config.Output, &inference.ModelConfigResponse_Output{Name: t.Name, DataType: code(t), Dims: convertAll[int64](t.Dims)})
	}
	return &inference.ModelConfigResponse{Config: config}
}

func convertAll[To, From int | int64](values []From) []To {
	converted := make([]To, len(values))
	for i, v := range values {
		converted[i] = To(v)
	}
	return converted
}
