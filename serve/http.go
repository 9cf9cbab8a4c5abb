package serve

import (
	"context"
	"encoding/json"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"time"

	"go.opentelemetry.io/otel/propagation"

	"github.com/ortlane/ortlane/internal/oip"
)

// routeInference adds the Open Inference Protocol's endpoints.
func (h *handler) routeInference() {
	h.http.HandleFunc("GET /v2/health/live", h.answer(func(*http.Request) (any, error) { return map[string]bool{"live": true}, nil }))
	// The protocol names the key "live", and KServe's client reads "ready".
	ready := h.answer(func(*http.Request) (any, error) { return map[string]bool{"live": true, "ready": true}, h.serverReady() })
	h.http.HandleFunc("GET /v2/health/ready", ready)
	h.http.HandleFunc("GET /health", ready)
	for _, path := range []string{"/v2", "/v2/{$}"} {
		h.http.HandleFunc("GET "+path, h.answer(func(*http.Request) (any, error) { return serverMetadata(), nil }))
	}
	for _, path := range []string{"/v2/models/{name}", "/v2/models/{name}/versions/{version}"} {
		h.http.HandleFunc("POST "+path+"/infer", h.withBody(h.serveInfer))
		h.http.HandleFunc("GET "+path, h.answer(func(r *http.Request) (any, error) {
			d, err := h.describe(r.Context(), r.PathValue("name"), r.PathValue("version"))
			return d.metadata(), err
		}))
		h.http.HandleFunc("GET "+path+"/config", h.answer(func(r *http.Request) (any, error) {
			d, err := h.describe(r.Context(), r.PathValue("name"), r.PathValue("version"))
			return d.config(), err
		}))
		h.http.HandleFunc("GET "+path+"/ready", h.answer(func(r *http.Request) (any, error) {
			return map[string]any{"name": r.PathValue("name"), "ready": true}, h.modelReady(r.Context(), r.PathValue("name"), r.PathValue("version"))
		}))
	}
	h.http.HandleFunc("POST /v2/repository/index", answerJSON(h, func(_ context.Context, _ *http.Request, body struct{ Ready bool }) (any, error) {
		return h.index(body.Ready), nil
	}))
	type control struct{ Parameters map[string]json.RawMessage }
	h.http.HandleFunc("POST /v2/repository/models/{name}/load", answerJSON(h, func(ctx context.Context, r *http.Request, body control) (any, error) {
		return struct{}{}, h.load(ctx, r.PathValue("name"), slices.Collect(maps.Keys(body.Parameters)))
	}))
	h.http.HandleFunc("POST /v2/repository/models/{name}/unload", answerJSON(h, func(_ context.Context, r *http.Request, _ struct{}) (any, error) {
		return struct{}{}, h.unload(r.PathValue("name"))
	}))
}

var jsonType, binaryType = []string{"application/json"}, []string{"application/octet-stream"}

func (h *handler) serveInfer(ctx context.Context, w http.ResponseWriter, r *http.Request, body []byte) error {
	req := request{model: r.PathValue("name"), version: r.PathValue("version")}
	if err := decodeRequest(&req, body, r.Header.Get(oip.LengthHeader)); err != nil {
		return invalid("%w", err)
	}
	outputs, version, err := h.infer(ctx, &req)
	if err != nil {
		return err
	}
	answer, length, err := appendResponse(make([]byte, 0, 256), &req, version, outputs)
	if err != nil {
		return err
	}
	contentType := jsonType
	if length > 0 {
		contentType, w.Header()[oip.LengthHeader] = binaryType, []string{strconv.Itoa(length)}
	}
	h.write(w, http.StatusOK, contentType, answer)
	return nil
}

// withBody admits a request, and reads its body.
func (h *handler) withBody(serve func(context.Context, http.ResponseWriter, *http.Request, []byte) error) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if err := h.admission.enter(); err != nil {
			h.refuse(w, r, err)
			return
		}
		defer h.admission.leave()
		m := meter{admission: &h.admission}
		defer m.release()
		body, err := m.readBody(r)
		if err == nil {
			err = serve(h.traced(r), w, r, body)
		}
		if err != nil {
			h.refuse(w, r, err)
		}
	}
}

func (h *handler) traced(r *http.Request) context.Context {
	return h.cfg.Propagator.Extract(r.Context(), propagation.HeaderCarrier(r.Header))
}

// answer serves a request without a body.
func (h *handler) answer(serve func(*http.Request) (any, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if answer, err := serve(r); err != nil {
			h.refuse(w, r, err)
		} else {
			h.writeJSON(w, http.StatusOK, answer)
		}
	}
}

// answerJSON serves a request whose body is JSON, or empty.
func answerJSON[Body any](h *handler, serve func(context.Context, *http.Request, Body) (any, error)) http.HandlerFunc {
	return h.withBody(func(ctx context.Context, w http.ResponseWriter, r *http.Request, text []byte) error {
		var body Body
		if err := json.Unmarshal(text, &body); err != nil && len(text) > 0 {
			return invalid("the body is not the endpoint's JSON: %w", err)
		}
		answer, err := serve(ctx, r, body)
		if err != nil {
			return err
		}
		text, err = json.Marshal(answer)
		if err != nil {
			return unsendable(err)
		}
		h.write(w, http.StatusOK, jsonType, text)
		return nil
	})
}

// writeJSON takes a body of strings, integers and booleans, which cannot fail to encode.
func (h *handler) writeJSON(w http.ResponseWriter, code int, body any) {
	text, _ := json.Marshal(body)
	h.write(w, code, jsonType, text)
}

// bufferedBytes is what net/http holds back, and then gives a length itself.
const bufferedBytes = 2048

func (h *handler) write(w http.ResponseWriter, code int, contentType []string, body []byte) {
	w.Header()["Content-Type"] = contentType
	if len(body) >= bufferedBytes {
		w.Header()["Content-Length"] = []string{strconv.Itoa(len(body))}
	}
	h.limitWrite(w)
	w.WriteHeader(code)
	_, _ = w.Write(body) // The client has left.
}

func (h *handler) limitWrite(w http.ResponseWriter) {
	_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(h.cfg.TransferTimeout)) // A wrapper may not offer it.
}
