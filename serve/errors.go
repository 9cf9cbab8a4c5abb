package serve

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"connectrpc.com/connect"

	"github.com/ortlane/ortlane/runtime"
	"github.com/ortlane/ortlane/serve/repository"
)

// ErrUnauthorized means that the server's key was missing or wrong.
var ErrUnauthorized = errors.New("unauthorized")

var (
	errForbidden = errors.New("forbidden")
	errSlow      = errors.New("the body was not sent in time")
)

// status is how one kind of error travels.
type status struct {
	kind error
	http int
	grpc connect.Code
}

// statuses gives 429, 5xx and Unavailable, which clients retry, only to what a retry can cure.
// An error of two kinds travels as the earlier.
var statuses = []status{
	{runtime.ErrInvalidInput, http.StatusBadRequest, connect.CodeInvalidArgument},
	{runtime.ErrTooLarge, http.StatusRequestEntityTooLarge, connect.CodeResourceExhausted},
	{runtime.ErrRunFailed, http.StatusUnprocessableEntity, connect.CodeFailedPrecondition},
	{repository.ErrNotFound, http.StatusNotFound, connect.CodeNotFound},
	{ErrUnauthorized, http.StatusUnauthorized, connect.CodeUnauthenticated},
	{errForbidden, http.StatusForbidden, connect.CodePermissionDenied},
	{errSlow, http.StatusRequestTimeout, connect.CodeDeadlineExceeded},
	{runtime.ErrQueueFull, http.StatusTooManyRequests, connect.CodeUnavailable},
	{context.DeadlineExceeded, http.StatusGatewayTimeout, connect.CodeDeadlineExceeded},
	{context.Canceled, 499, connect.CodeCanceled}, // nginx's code for a client that has left
	{runtime.ErrUnavailable, http.StatusServiceUnavailable, connect.CodeUnavailable},
	{runtime.ErrClosed, http.StatusServiceUnavailable, connect.CodeUnavailable},
}

func statusOf(err error) status {
	for _, s := range statuses {
		if errors.Is(err, s.kind) {
			return s
		}
	}
	return status{err, http.StatusInternalServerError, connect.CodeInternal}
}

func invalid(format string, args ...any) error {
	return fmt.Errorf("%w: %w", runtime.ErrInvalidInput, fmt.Errorf(format, args...))
}

func noEndpoint(r *http.Request) error {
	return fmt.Errorf("the endpoint %.20s %.200q was %w; a model is called by POST /v2/models/NAME/infer", r.Method, r.URL.Path, repository.ErrNotFound)
}

// errorText bounds what is echoed of a request.
func errorText(err error) string { return strings.ToValidUTF8(fmt.Sprintf("%.2000s", err), "\uFFFD") }

// refuse answers with err, in the form that the endpoint's clients read.
func (h *handler) refuse(w http.ResponseWriter, r *http.Request, err error) {
	code := statusOf(err).http
	h.metrics.countError(code)
	var body any = map[string]string{"error": errorText(err)}
	switch path := r.URL.Path; {
	case strings.HasPrefix(path, "/v1/"):
		body = openAIError(code, err)
	case path == "/embed" || path == "/rerank":
		code, body = teiError(code, err)
	}
	switch code {
	case http.StatusTooManyRequests, http.StatusServiceUnavailable:
		w.Header().Set("Retry-After", "1")
	case http.StatusUnauthorized:
		w.Header().Set("WWW-Authenticate", "Bearer")
	}
	h.writeJSON(w, code, body)
}

// unsendable is for an answer that JSON cannot hold, such as NaN.
func unsendable(err error) error {
	return fmt.Errorf("%w: the model's answer cannot be sent: %w", runtime.ErrRunFailed, err)
}
