package main

import (
	"io"
	"net/http"
	"regexp"
	"strings"
	"testing"
)

// TestWorkerHealthThroughRefusedCredentials replaces the server's token, and later puts it back.
func TestWorkerHealthThroughRefusedCredentials(t *testing.T) {
	t.Parallel()
	path, options := writeSqrtModel(t), serverWithJetStream(t)
	options.Authorization, options.JetStreamDomain = "right", "hub"
	s := runNATSServer(t, options)
	connection := []string{"--nats", s.ClientURL(), "--token", "right", "--js-domain", "hub"}
	w := startWorkerProcess(t, append([]string{path, "--name", "sqrt", "--listen", "127.0.0.1:0"}, connection...)...)
	address := regexp.MustCompile(`address=(\S+)`).FindStringSubmatch(w.log.String())[1]
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	wantPage := func(page string, status int, text string) {
		t.Helper()
		request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, "http://"+address+page, nil)
		stopOn(t, err)
		response, err := client.Do(request)
		stopOn(t, err)
		defer response.Body.Close()
		body, err := io.ReadAll(response.Body)
		if err != nil || response.StatusCode != status || !strings.Contains(string(body), text) {
			t.Errorf("%s: status %d, %v, with\n%s\nwant %d with %q", page, response.StatusCode, err, body, status, text)
		}
	}
	setToken := func(token string) {
		changed := options.Clone()
		changed.Authorization = token
		stopOn(t, s.ReloadOptions(changed))
	}
	wantSqrt(t, append([]string{"sqrt"}, connection...)...)
	wantPage("/readyz", http.StatusOK, "")
	wantPage("/metrics", http.StatusOK, `ortlane_requests_total{model="sqrt",outcome="succeeded"} 1`)
	wantRefusal(t, exitFailure, "--listen: ", append([]string{"worker", path, "--listen", address}, connection...)...)

	setToken("other")
	for range 2 {
		w.awaitLog("authorization violation")
	}
	wantPage("/healthz", http.StatusOK, "")
	wantPage("/readyz", http.StatusServiceUnavailable, "not connected")
	wantPage("/metrics", http.StatusOK, "ortlane_worker_ready 0")
	setToken("right")
	w.awaitLog("the NATS server is back")
	wantPage("/readyz", http.StatusOK, "")
	wantSqrt(t, append([]string{"sqrt"}, connection...)...)
}
