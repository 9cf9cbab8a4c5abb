//go:build prometheus

package prometheus_test

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/ortlane/ortlane/internal/testkit/testmodel"
)

// This test needs prometheus and promtool in PATH: .ci/prometheus provides them.

const serverConfig = `
global: {scrape_interval: 200ms}
scrape_configs:
  - job_name: ortlane
    static_configs: [{targets: [%q]}]
`

// server is the address of a real Prometheus.
type server string

func startServer(t *testing.T, target string) server {
	dir := t.TempDir()
	config := filepath.Join(dir, "prometheus.yml")
	must(0, os.WriteFile(config, fmt.Appendf(nil, serverConfig, target), 0o600))(t)
	free := must(net.Listen("tcp", "127.0.0.1:0"))(t)
	address := free.Addr().String()
	free.Close()

	cmd := exec.CommandContext(t.Context(), "prometheus", "--config.file", config, "--storage.tsdb.path", dir,
		"--web.listen-address", address, "--log.level", "warn")
	cmd.Stderr = t.Output()
	must(0, cmd.Start())(t)
	t.Cleanup(func() { _ = cmd.Wait() }) // It was killed with the test's context.
	return server(address)
}

// query returns the value of the first series that a PromQL expression gives, or "".
func (s server) query(ctx context.Context, expression string) (string, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+string(s)+"/api/v1/query?query="+url.QueryEscape(expression), nil)
	if err != nil {
		return "", err
	}
	request.Close = true
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	var answer struct {
		Error string
		Data  struct{ Result []struct{ Value [2]any } }
	}
	switch err := json.NewDecoder(response.Body).Decode(&answer); {
	case err != nil:
		return "", err
	case answer.Error != "":
		return "", fmt.Errorf("prometheus: %s", answer.Error)
	case len(answer.Data.Result) == 0:
		return "", nil
	}
	return fmt.Sprint(answer.Data.Result[0].Value[1]), nil
}

func (s server) await(t *testing.T, expression, want string) {
	t.Helper()
	for giveUp := time.Now().Add(time.Minute); ; time.Sleep(100 * time.Millisecond) {
		got, err := s.query(t.Context(), expression)
		if err == nil && got == want {
			return
		}
		if time.Now().After(giveUp) {
			t.Fatalf("%s is %q (%v), want %q", expression, got, err, want)
		}
	}
}

func TestRealPrometheus(t *testing.T) {
	const succeeded = `ortlane_requests_total{model="m",outcome="succeeded"}`
	rt := open(t)
	target := httptest.NewServer(rt.handler)
	t.Cleanup(target.Close)
	s := startServer(t, target.Listener.Addr().String())

	first := rt.serve(t, "m", 1, 3, 8)
	s.await(t, succeeded, "3")
	s.await(t, "ortlane_batch_rows_sum / ortlane_batch_rows_count", "4")
	s.await(t, "histogram_quantile(1, ortlane_batch_rows_bucket)", "8")

	check := exec.CommandContext(t.Context(), "promtool", "check", "metrics")
	check.Stdin = strings.NewReader(rt.page(t))
	if complaints, err := check.CombinedOutput(); err != nil {
		t.Errorf("promtool: %v\n%s", err, complaints)
	}

	must(0, first.Reload(t.Context(), testmodel.Tiny().Write(t)))(t)
	second := rt.serve(t, "m", 1)
	s.await(t, succeeded, "4")
	_ = first.Close()
	s.await(t, "ortlane_lanes", "2")
	s.await(t, "ortlane_reloads_total", "1")

	manual := string(must(os.ReadFile("../../docs/operations.md"))(t))
	_, queries, _ := strings.Cut(manual, "```promql\n")
	queries, _, _ = strings.Cut(queries, "```")
	documented := regexp.MustCompile(`(?m)^[^#\n].*`).FindAllString(queries, -1)
	for _, expression := range documented {
		if got, err := s.query(t.Context(), expression); got == "" {
			t.Errorf("the manual's %s gives nothing: %v", expression, err)
		}
	}
	if len(documented) == 0 {
		t.Error("the manual has no queries")
	}

	_ = second.Close()
	s.await(t, succeeded, "")
	s.await(t, "sum(resets(ortlane_requests_total[1h]))", "0")
	s.await(t, "min_over_time(up[1h])", "1")
}
