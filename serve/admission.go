package serve

import (
	"compress/gzip"
	"compress/zlib"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"sync/atomic"

	"github.com/ortlane/ortlane/runtime"
)

// admission counts the requests in hand and their bytes. It refuses at once, and never waits.
type admission struct {
	maxRequests, maxBodyBytes, maxBytes int
	requests, bytes                     atomic.Int64
}

// enter counts a request until leave.
func (a *admission) enter() error {
	if a.requests.Add(1) > int64(a.maxRequests) {
		a.leave()
		return fmt.Errorf("%w: the server has %d requests in hand; try again", runtime.ErrQueueFull, a.maxRequests)
	}
	return nil
}

func (a *admission) leave() { a.requests.Add(-1) }

func (a *admission) tooLarge() error {
	return fmt.Errorf("%w: the request is above the server's limit of %d bytes; send less at a time", runtime.ErrTooLarge, a.maxBodyBytes)
}

// meter counts the bytes of one message as they are read, so that none is held for a mere claim.
type meter struct {
	admission *admission
	source    io.Reader
	held      int
}

func (m *meter) hold(bytes int) error {
	a := m.admission
	if bytes > a.maxBodyBytes-m.held {
		return a.tooLarge()
	}
	m.held += bytes
	if a.bytes.Add(int64(bytes)) > int64(a.maxBytes) {
		return fmt.Errorf("%w: the server has %d bytes of requests in hand; try again", runtime.ErrQueueFull, a.maxBytes)
	}
	return nil
}

func (m *meter) release() {
	m.admission.bytes.Add(-int64(m.held))
	m.held = 0
}

func (m *meter) Read(p []byte) (int, error) {
	n, err := m.source.Read(p)
	if refusal := m.hold(n); refusal != nil {
		return 0, refusal
	}
	return n, err
}

// isRefusal tells a meter's own errors from those of its source.
func isRefusal(err error) bool {
	return errors.Is(err, runtime.ErrTooLarge) || errors.Is(err, runtime.ErrQueueFull)
}

// smallBody is the most that is allocated on a request's word.
const smallBody = 16 << 10

// readBody returns a request's body, decompressed. Its bytes stay on the meter.
func (m *meter) readBody(r *http.Request) (body []byte, err error) {
	m.source = r.Body
	switch encoding := r.Header.Get("Content-Encoding"); {
	case r.ContentLength > int64(m.admission.maxBodyBytes):
		err = m.admission.tooLarge()
	case encoding != "":
		if m.source, err = decompress(strings.ToLower(encoding), r.Body); err == nil {
			body, err = io.ReadAll(m)
		}
	case r.ContentLength >= 0 && r.ContentLength <= smallBody:
		// With its end aligned, so are the tensors before that, which then need no copy.
		spare := -r.ContentLength & 15
		body = make([]byte, spare+r.ContentLength)[spare:]
		_, err = io.ReadFull(m, body)
	default:
		body, err = io.ReadAll(m)
	}
	switch {
	case err == nil || isRefusal(err):
		return body, err
	case errors.Is(err, os.ErrDeadlineExceeded):
		return nil, errSlow
	}
	return nil, fmt.Errorf("%w: reading the body: %w", runtime.ErrInvalidInput, err)
}

func decompress(encoding string, source io.Reader) (io.Reader, error) {
	switch encoding {
	case "identity":
		return source, nil
	case "gzip":
		return gzip.NewReader(source)
	case "deflate":
		return zlib.NewReader(source)
	}
	return nil, fmt.Errorf("its encoding is %.40q; use gzip, deflate or none", encoding)
}
