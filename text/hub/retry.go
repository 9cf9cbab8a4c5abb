package hub

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"strconv"
	"time"
)

const (
	maxRetries = 5
	// maxWait is the longest wait that a server may ask for. The Hub counts requests in 5 minutes.
	maxWait = 5 * time.Minute
)

// firstWait doubles three times. Tests shorten it.
var firstWait = time.Second

// retry calls try until it succeeds, fails for good, or has failed too often.
func (c client) retry(ctx context.Context, try func() error) error {
	for retries := 0; ; retries++ {
		err := try()
		if err != nil && ctx.Err() != nil {
			return ctx.Err()
		}
		wait := firstWait << min(retries, 3)
		if status, ok := errors.AsType[*statusError](err); ok {
			wait = max(wait, status.wait)
		}
		if !isPassing(err) || retries == maxRetries || wait > maxWait {
			return err
		}
		c.logger.Warn("a request to the Hub failed, and will be tried again", "error", err, "in", wait)
		select {
		case <-time.After(wait):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// isPassing reports whether another try may succeed.
func isPassing(err error) bool {
	if status, ok := errors.AsType[*statusError](err); ok {
		switch status.status {
		case http.StatusRequestTimeout, http.StatusTooManyRequests, http.StatusInternalServerError,
			http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout:
			return true
		}
	}
	_, broken := errors.AsType[*connectionError](err)
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	return broken && !untrusted
}

// connectionError is a request that got no answer, or only part of one.
type connectionError struct {
	host string
	err  error
}

func (e *connectionError) Error() string {
	return fmt.Sprintf("the connection to %s failed: %v", e.host, e.err)
}

func (e *connectionError) Unwrap() error { return e.err }

// ErrNoAccess means that the Hub has no such repository or revision, or will not show it with this
// token. Unlike a failure of the network, that will be the same at the next try.
var ErrNoAccess = errors.New("no such repository, or no access to it")

// statusError is a refusal.
type statusError struct {
	host   string
	status int
	code   string        // the Hub's name for the cause
	wait   time.Duration // that the server asks for
}

var rateLimitReset = regexp.MustCompile(`\br=0\s*;\s*t=(\d+)`)

func newStatusError(response *http.Response) *statusError {
	wait := response.Header.Get("Retry-After")
	if reset := rateLimitReset.FindStringSubmatch(response.Header.Get("RateLimit")); reset != nil {
		wait = cmp.Or(wait, reset[1])
	}
	seconds, _ := strconv.ParseInt(wait, 10, 32) // without a number, the usual wait applies
	return &statusError{response.Request.URL.Host, response.StatusCode, response.Header.Get("X-Error-Code"), time.Duration(seconds) * time.Second}
}

func (e *statusError) Is(target error) bool {
	return target == ErrNoAccess && (e.status == http.StatusUnauthorized || e.status == http.StatusForbidden || e.status == http.StatusNotFound)
}

func (e *statusError) Error() string {
	answer := fmt.Sprintf("%s answered %d %s", e.host, e.status, http.StatusText(e.status))
	switch {
	case e.code == "GatedRepo":
		return answer + ": " + gatedCure
	case e.code == "RevisionNotFound":
		return answer + ": the repository has no such branch, tag or commit"
	case e.Is(ErrNoAccess):
		return answer + ": check the name, and if the model is private, set HF_TOKEN to a valid token"
	case e.status == http.StatusTooManyRequests:
		return answer + ": try later, or set HF_TOKEN for a higher limit"
	}
	return answer
}

const gatedCure = "the model is gated; accept its terms on its page, and set HF_TOKEN"
