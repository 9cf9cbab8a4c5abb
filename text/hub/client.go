package hub

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/url"
	"strings"

	"github.com/ortlane/ortlane/internal/download"
)

var errOffline = errors.New("offline mode (HF_HUB_OFFLINE) forbids a download")

// client makes requests to the Hub.
type client struct {
	http     *http.Client
	endpoint *url.URL
	offline  bool
	logger   *slog.Logger
}

func newClient(s settings) (client, error) {
	endpoint, err := url.Parse(s.Endpoint)
	if err != nil || endpoint.Host == "" || endpoint.Scheme != "https" && endpoint.Scheme != "http" {
		return client{}, errors.New("the Hub's address (HF_ENDPOINT) must be a URL such as https://huggingface.co")
	}
	if strings.ContainsFunc(s.Token, func(r rune) bool { return r <= ' ' || r > '~' }) {
		return client{}, errors.New("the token (HF_TOKEN, or the saved one) has a space or another character that no token has")
	}
	c := download.NewClient(s.silenceTimeout)
	c.Transport = authorizer{c.Transport, endpoint, s.Token}
	return client{c, endpoint, s.Offline, s.Logger}, nil
}

// authorizer adds the token to each request for the endpoint, and to no other: redirects lead to
// storage that others run.
type authorizer struct {
	next     http.RoundTripper
	endpoint *url.URL
	token    string
}

func (a authorizer) RoundTrip(request *http.Request) (*http.Response, error) {
	if a.token != "" && request.URL.Scheme == a.endpoint.Scheme && strings.EqualFold(request.URL.Host, a.endpoint.Host) {
		request = request.Clone(request.Context())
		request.Header.Set("Authorization", "Bearer "+a.token)
	}
	return a.next.RoundTrip(request)
}

// address joins parts, which are escaped already, to the endpoint.
func (c client) address(parts ...string) *url.URL { return c.endpoint.JoinPath(parts...) }

// get requests what is at address, from a byte offset on. The caller closes the body.
func (c client) get(ctx context.Context, address *url.URL, offset int64) (*http.Response, error) {
	if c.offline {
		return nil, errOffline
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address.String(), nil)
	if err != nil {
		return nil, err
	}
	request.Header.Set("User-Agent", "ortlane")
	request.Header.Set("Accept-Encoding", "identity") // offsets count the file's own bytes
	if offset > 0 {
		request.Header.Set("Range", fmt.Sprintf("bytes=%d-", offset))
	}
	response, err := c.http.Do(request)
	if failed, ok := errors.AsType[*url.Error](err); ok { // its URL may be a signed one, which is a secret
		return nil, &connectionError{address.Host, failed.Err}
	}
	if err == nil && response.StatusCode != http.StatusOK && response.StatusCode != http.StatusPartialContent {
		response.Body.Close()
		return nil, newStatusError(response)
	}
	return response, err
}

// maxJSONBytes is far above any true answer.
const maxJSONBytes = 64 << 20

func (c client) getJSON(ctx context.Context, address *url.URL, into any) (http.Header, error) {
	response, err := c.get(ctx, address, 0)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	content, err := io.ReadAll(io.LimitReader(response.Body, maxJSONBytes))
	if err != nil {
		return nil, &connectionError{address.Host, err}
	}
	if err := json.Unmarshal(content, into); err != nil {
		return nil, fmt.Errorf("%s does not answer as the Hub would; check HF_ENDPOINT and any proxy: %w", address.Host, err)
	}
	return response.Header, nil
}

// commit asks which commit a revision names.
func (c client) commit(ctx context.Context, repo, revision string) (string, error) {
	var info struct{ SHA string }
	if _, err := c.getJSON(ctx, c.address("api/models", repo, "revision", url.PathEscape(revision)), &info); err != nil {
		return "", err
	}
	if !isSHA1(info.SHA) {
		return "", fmt.Errorf("%s names no commit, as the Hub would; check HF_ENDPOINT and any proxy", c.endpoint.Host)
	}
	return info.SHA, nil
}
