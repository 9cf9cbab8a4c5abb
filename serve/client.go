package serve

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.opentelemetry.io/otel/propagation"

	"github.com/ortlane/ortlane/internal/layout"
	"github.com/ortlane/ortlane/internal/oip"
	"github.com/ortlane/ortlane/runtime"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// ClientConfig tunes a Client. Its zero value is a good default.
type ClientConfig struct {
	// Key is the server's, if it has one.
	Key string
	// Version asks for one version of the model. "" follows the server's default.
	Version string
	// Outputs names the outputs wanted, in the order wanted. Nil means all.
	Outputs []string
	// Priority is that of every request.
	Priority runtime.Priority
	// RejectWhenFull returns [runtime.ErrQueueFull] when the server is full, instead of trying again.
	RejectWhenFull bool
	// HTTP sends the requests, as with TLS settings of your own. Nil means one with up to 256 connections.
	HTTP *http.Client
	// Propagator writes the trace context of a request. Nil means W3C's traceparent.
	Propagator propagation.TextMapPropagator
}

// Client is a model on a server of the Open Inference Protocol, which it calls over HTTP with binary
// tensors. It is a [runtime.Inferer], safe for concurrent use, and its errors are of the runtime's kinds.
type Client struct {
	cfg             ClientConfig
	url             string // of the model
	rest            string // of a request's JSON, after its inputs
	inputs, outputs []tensor.Spec
	own             *http.Transport // nil if the caller's is used
}

// Connect reads the metadata of a model from the server at address, such as "http://127.0.0.1:8000".
// ctx governs only that.
func Connect(ctx context.Context, address, model string, cfg ClientConfig) (*Client, error) {
	if u, err := url.Parse(address); err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Host == "" {
		return nil, errors.New("the server's address must be a URL such as http://127.0.0.1:8000")
	}
	c := &Client{cfg: cfg, url: strings.TrimRight(address, "/") + "/v2/models/" + url.PathEscape(model), rest: restOfRequest(cfg)}
	if cfg.Version != "" {
		c.url += "/versions/" + url.PathEscape(cfg.Version)
	}
	if cfg.Propagator == nil {
		c.cfg.Propagator = propagation.TraceContext{}
	}
	if cfg.HTTP == nil {
		const connections = 256 // the window of a Stream
		c.own = &http.Transport{Proxy: http.ProxyFromEnvironment, MaxConnsPerHost: connections, MaxIdleConnsPerHost: connections, IdleConnTimeout: time.Minute, DisableCompression: true}
		c.cfg.HTTP = &http.Client{Transport: c.own}
	}
	if err := c.readMetadata(ctx); err != nil {
		return nil, errors.Join(fmt.Errorf("the metadata of model %q: %w", model, err), c.Close())
	}
	return c, nil
}

func restOfRequest(cfg ClientConfig) string {
	parameters := map[string]any{"binary_data_output": true}
	if cfg.Priority != runtime.PriorityNormal {
		parameters["priority"] = 2 - cmp.Compare(cfg.Priority, runtime.PriorityNormal)
	}
	members := map[string]any{"parameters": parameters}
	if len(cfg.Outputs) > 0 {
		var outputs []map[string]string
		for _, name := range cfg.Outputs {
			outputs = append(outputs, map[string]string{"name": name})
		}
		members["outputs"] = outputs
	}
	text, _ := json.Marshal(members) // These types cannot fail.
	return string(text[1:])
}

func (c *Client) readMetadata(ctx context.Context) error {
	body, _, err := c.send(ctx, http.MethodGet, c.url, nil, 0)
	if err != nil {
		return err
	}
	var metadata modelMetadata
	if err := json.Unmarshal(body, &metadata); err != nil {
		return err
	}
	if c.inputs, err = unpackSpecs(metadata.Inputs); err != nil {
		return err
	}
	if c.outputs, err = unpackSpecs(metadata.Outputs); err != nil {
		return err
	}
	c.outputs, err = layout.SelectOutputs(c.outputs, c.cfg.Outputs)
	return err
}

// Inputs describes the model's inputs, as they were at Connect.
func (c *Client) Inputs() []tensor.Spec { return layout.CloneSpecs(c.inputs) }

// Outputs describes the outputs that a request returns, as they were at Connect.
func (c *Client) Outputs() []tensor.Spec { return layout.CloneSpecs(c.outputs) }

// Close closes the idle connections, unless they are those of [ClientConfig.HTTP].
func (c *Client) Close() error {
	if c.own != nil {
		c.own.CloseIdleConnections()
	}
	return nil
}

// Infer is [runtime.Model.Infer] on the server. When ctx ends, the server drops the request too.
func (c *Client) Infer(ctx context.Context, inputs ...tensor.Tensor) (tensor.List, error) {
	outputs, _, err := c.InferVersion(ctx, inputs...)
	return outputs, err
}

// InferVersion is [Client.Infer] that also returns the version of the model that answered.
func (c *Client) InferVersion(ctx context.Context, inputs ...tensor.Tensor) (outputs tensor.List, version string, err error) {
	for _, t := range inputs {
		if err := t.Err(); err != nil {
			return nil, "", invalid("%w", err)
		}
	}
	inputs = pack(slices.Clone(inputs))
	if len(inputs) == 1 && inputs[0].Name() == "" && len(c.inputs) > 0 && !slices.ContainsFunc(c.inputs[1:], func(s tensor.Spec) bool { return !s.Optional }) {
		inputs[0] = inputs[0].WithName(c.inputs[0].Name)
	}
	request, length := appendRequest(make([]byte, 0, 256+layout.Size(inputs...)), inputs, c.rest)
	body, header, err := c.send(ctx, http.MethodPost, c.url+"/infer", request, length)
	for wait := time.Millisecond; errors.Is(err, runtime.ErrQueueFull) && !c.cfg.RejectWhenFull; wait = min(2*wait, time.Second) {
		select {
		case <-ctx.Done():
			return nil, "", ctx.Err()
		case <-time.After(wait/2 + rand.N(wait)):
			body, header, err = c.send(ctx, http.MethodPost, c.url+"/infer", request, length)
		}
	}
	if err != nil {
		return nil, "", err
	}
	if outputs, version, err = decodeResponse(body, header.Get(oip.LengthHeader)); err == nil {
		err = unpack(outputs, func() []tensor.Spec { return c.outputs })
	}
	if err != nil {
		return nil, "", fmt.Errorf("%w: cannot read the server's answer: %w", runtime.ErrUnavailable, err)
	}
	for i, spec := range c.outputs {
		if spec.Optional && outputs.Get(spec.Name).Err() != nil {
			outputs = slices.Insert(outputs, min(i, len(outputs)), tensor.None(spec.Name))
		}
	}
	return outputs, version, nil
}

// send returns the body of a successful answer. length is that of the JSON in body.
func (c *Client) send(ctx context.Context, method, address string, body []byte, length int) ([]byte, http.Header, error) {
	r, err := http.NewRequestWithContext(ctx, method, address, bytes.NewReader(body))
	if err != nil {
		return nil, nil, err
	}
	if length > 0 {
		r.Header["Content-Type"], r.Header[oip.LengthHeader] = binaryType, []string{strconv.Itoa(length)}
		r.Header["Idempotency-Key"] = nil // lets net/http try again if an idle connection has just been closed
	}
	if c.cfg.Key != "" {
		r.Header.Set("Authorization", "Bearer "+c.cfg.Key)
	}
	c.cfg.Propagator.Inject(ctx, propagation.HeaderCarrier(r.Header))
	response, err := c.cfg.HTTP.Do(r)
	if err == nil {
		defer response.Body.Close()
		body, err = io.ReadAll(response.Body)
	}
	switch {
	case err != nil && ctx.Err() != nil:
		return nil, nil, ctx.Err()
	case err != nil:
		return nil, nil, fmt.Errorf("%w: %w", runtime.ErrUnavailable, err)
	case response.StatusCode != http.StatusOK:
		return nil, nil, newRemoteError(response, body)
	}
	return body, response.Header, nil
}

// remoteError reads as the server's error did, and is of the same kind.
type remoteError struct {
	kind error
	text string
}

func (e *remoteError) Error() string { return e.text }
func (e *remoteError) Unwrap() error { return e.kind }

func newRemoteError(response *http.Response, body []byte) error {
	e := &remoteError{runtime.ErrUnavailable, fmt.Sprintf("the server answered %s: %.200q", response.Status, body)}
	var answer struct{ Error string }
	if json.Unmarshal(body, &answer) == nil && answer.Error != "" {
		e.text = answer.Error
	}
	if at := slices.IndexFunc(statuses, func(s status) bool { return s.http == response.StatusCode }); at >= 0 {
		e.kind = statuses[at].kind
	}
	return e
}
