package main

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	ortnats "github.com/ortlane/ortlane/integrations/nats"
	"github.com/ortlane/ortlane/internal/testkit/orttest"
	tm "github.com/ortlane/ortlane/internal/testkit/testmodel"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// workerProcessVariable makes the test binary the command, which ends with its standard input.
const workerProcessVariable = "ORTLANE_TEST_WORKER_PROCESS"

func init() {
	if os.Getenv(workerProcessVariable) != "" {
		go func() {
			_, _ = io.Copy(io.Discard, os.Stdin)
			os.Exit(exitFailure)
		}()
		main()
	}
}

func stopOn(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// workerProcess is "ortlane worker" in a process of its own.
type workerProcess struct {
	t        *testing.T
	cmd      *exec.Cmd
	stderr   *bufio.Scanner
	log      strings.Builder // as far as it has been read
	url      string
	temp     string
	exitCode func() int
}

// startWorkerProcess returns once the worker serves.
func startWorkerProcess(t *testing.T, args ...string) *workerProcess {
	t.Helper()
	// The worker outlives the test's context, until its cleanup.
	cmd := orttest.Self(context.Background(), t, append([]string{"worker"}, args...)...)
	w := &workerProcess{t: t, cmd: cmd, temp: t.TempDir()}
	w.cmd.Env = append(os.Environ(), workerProcessVariable+"=1", "TMPDIR="+w.temp, "GORACE=halt_on_error=1 atexit_sleep_ms=0")
	_, err := w.cmd.StdinPipe()
	stopOn(t, err)
	stderr, err := w.cmd.StderrPipe()
	stopOn(t, err)
	stopOn(t, w.cmd.Start())
	w.stderr = bufio.NewScanner(stderr)
	w.exitCode = sync.OnceValue(func() int {
		for w.stderr.Scan() {
			fmt.Fprintln(&w.log, w.stderr.Text())
		}
		_ = w.cmd.Wait()
		return w.cmd.ProcessState.ExitCode()
	})
	t.Cleanup(func() {
		_ = w.cmd.Process.Kill()
		w.exitCode()
	})
	_, w.url, _ = strings.Cut(w.awaitLog("msg=serving"), "nats=")
	return w
}

func (w *workerProcess) awaitLog(text string) (line string) {
	w.t.Helper()
	for w.stderr.Scan() {
		line = w.stderr.Text()
		fmt.Fprintln(&w.log, line)
		if strings.Contains(line, text) {
			return line
		}
	}
	w.t.Fatalf("the worker ended without %q:\n%s", text, &w.log)
	return ""
}

func (w *workerProcess) terminate() {
	if err := w.cmd.Process.Signal(syscall.SIGTERM); err != nil {
		w.t.Skip("this system has no SIGTERM:", err)
	}
}

func (w *workerProcess) wantExit(code int) {
	w.t.Helper()
	if got := w.exitCode(); got != code {
		w.t.Fatalf("the worker exited with %d, want %d:\n%s", got, code, &w.log)
	}
}

// runOnText runs a command line in this process, with text as its standard input.
func runOnText(t *testing.T, text string, args ...string) (code int, stdout, stderr string) {
	var out, errs strings.Builder
	code = execute(t.Context(), args, strings.NewReader(text), &out, &errs)
	return code, out.String(), errs.String()
}

func writeSqrtModel(t *testing.T) string {
	return tm.Unary("Sqrt", tensor.Float32, "batch", 1).Write(t)
}

func wantSqrt(t *testing.T, args ...string) {
	t.Helper()
	code, stdout, stderr := runOnText(t, `{"x": [9]}`, append([]string{"run"}, args...)...)
	if code != exitOK || strings.Join(strings.Fields(stdout), "") != `{"y":[[3]]}` {
		t.Errorf("exit code %d, output %q, errors %q", code, stdout, stderr)
	}
}

func wantRefusal(t *testing.T, code int, text string, args ...string) (stderr string) {
	t.Helper()
	got, _, stderr := runOnText(t, "", args...)
	if got != code || !strings.Contains(stderr, text) {
		t.Errorf("%q: exit code %d and %q, want %d and %q", args, got, stderr, code, text)
	}
	return stderr
}

func TestRunThroughWorkersIsLikeALocalRun(t *testing.T) {
	path := filepath.Join(t.TempDir(), "Words v1.2.onnx")
	tm.Model{Opsets: map[string]int{"ai.onnx.ml": 3}, Graph: tm.Graph{
		Inputs: []tensor.Spec{tm.Spec("x", tensor.Float32, "batch", 2), tm.Spec("at", tensor.Int64, "batch")},
		Outputs: []tensor.Spec{
			tm.Spec("y", tensor.Float32, "batch", 2), tm.Spec("word", tensor.String, "batch"),
			tm.SequenceOf("scores", tm.MapOf("", tensor.String, tm.Spec("", tensor.Float32))),
		},
		Initializers: tensor.List{tensor.New("words", []string{"", "naïve", "a\nb"}, 3)},
		Nodes: []tm.Node{
			tm.Op("Sqrt", "x", "y"), tm.Op("Gather", "words at", "word"),
			tm.Op("ai.onnx.ml.ZipMap", "x", "scores", tm.Strings("classlabels_strings", "no", "yes")),
		},
	}}.WriteFile(t, path)
	var lines strings.Builder
	for i := range 600 {
		fmt.Fprintf(&lines, `{"id": %d, "x": [%d, -1], "at": [%d]}`+"\n", i, i*i, i%3)
	}
	good := lines.String()
	bad := good + "not JSON\n" + `{"id": 1, "x": [1, 2], "at": [7]}` + "\n" + `{"id": 2, "x": [1, 2, 3], "at": [0]}` + "\n" + good

	first := startWorkerProcess(t, path, "--embedded", "--port", "0")
	second := startWorkerProcess(t, path, "--nats", first.url)
	for name, c := range map[string]struct {
		input string
		flags []string
		code  int
	}{
		"bad rows":     {bad, []string{"--keep", "id"}, exitBadRows},
		"some outputs": {good, []string{"--ignore", "id", "--outputs", "word,y"}, exitOK},
		"npy":          {good, []string{"--ignore", "id", "--outputs", "y", "--output-format", "npy"}, exitOK},
	} {
		localCode, want, wantErrors := runOnText(t, c.input, append([]string{"run", path}, c.flags...)...)
		code, got, gotErrors := runOnText(t, c.input, append([]string{"run", "Words v1.2", "--nats", first.url, "--window", "512"}, c.flags...)...)
		if localCode != c.code || code != c.code || got != want || gotErrors != wantErrors {
			t.Errorf("%s: exit code %d, errors %q and output %.200q; a local run has %d, %q and %.200q", name, code, gotErrors, got, localCode, wantErrors, want)
		}
	}
	wantRefusal(t, exitFailure, "without its folder and .onnx", "run", path, "--nats", first.url)
	wantRefusal(t, exitFailure, `no output "z"`, "run", "Words v1.2", "--nats", first.url, "--outputs", "z")

	for _, w := range []*workerProcess{second, first} {
		w.terminate()
		if strings.HasSuffix(w.awaitLog("msg=stopped"), "requests=0") {
			t.Error("a worker got no jobs")
		}
		w.wantExit(exitOK)
	}
	if left, _ := filepath.Glob(filepath.Join(first.temp, "ortlane-nats-*")); len(left) > 0 {
		t.Errorf("the embedded server left %q", left)
	}
}

// TestWorkerDrainsOnSIGTERM keeps jobs in the worker's hands by leaving no room for their results.
func TestWorkerDrainsOnSIGTERM(t *testing.T) {
	ctx, path := t.Context(), writeSqrtModel(t)
	address := startNATSServer(t, serverWithJetStream(t))
	hurried := startWorkerProcess(t, path, "--nats", address, "--max-jobs", "3", "--ack-wait", "1h", "--drain-timeout", "50ms")
	conn, err := nats.Connect(address)
	stopOn(t, err)
	defer conn.Close()
	js, err := jetstream.New(conn)
	stopOn(t, err)
	client, err := ortnats.Connect(ctx, conn, "model", ortnats.ClientConfig{Durable: true})
	stopOn(t, err)
	defer client.Close()
	results, err := js.Stream(ctx, "ortlane-v1-results-model")
	stopOn(t, err)
	limitResults := func(n int64) {
		cfg := results.CachedInfo().Config
		cfg.MaxMsgs = n
		_, err := js.UpdateStream(ctx, cfg)
		stopOn(t, err)
	}
	awaitQueue := func(what string, reached func(*jetstream.ConsumerInfo) bool) {
		t.Helper()
		for limit := time.Now().Add(2 * time.Minute); ; time.Sleep(10 * time.Millisecond) {
			consumer, err := js.Consumer(ctx, "ortlane-v1-jobs-model", "workers")
			stopOn(t, err)
			if info := consumer.CachedInfo(); reached(info) {
				return
			} else if time.Now().After(limit) {
				t.Fatalf("gave up waiting for %s: %+v", what, info)
			}
		}
	}
	enqueue := func(from, to int) {
		for i := from; i < to; i++ {
			stopOn(t, client.Enqueue(ctx, strconv.Itoa(i), tensor.New("x", []float32{float32(i * i)}, 1, 1)))
		}
	}
	enqueue(0, 1)
	_, err = client.Result(ctx, "0")
	stopOn(t, err)
	limitResults(1)
	enqueue(1, 4)
	awaitQueue("the first deliveries", func(c *jetstream.ConsumerInfo) bool { return c.Delivered.Consumer == 4 })
	hurried.terminate()
	hurried.awaitLog("not drained within 50ms")
	hurried.wantExit(exitInterrupted)

	patient := startWorkerProcess(t, path, "--nats", address)
	awaitQueue("the jobs that were handed back", func(c *jetstream.ConsumerInfo) bool { return c.Delivered.Consumer == 7 && c.NumWaiting == 1 })
	patient.terminate()
	awaitQueue("the pull to end", func(c *jetstream.ConsumerInfo) bool { return c.NumWaiting == 0 })
	enqueue(4, 6)
	limitResults(-1)
	patient.wantExit(exitOK)
	for i := range 4 {
		outputs, err := client.Result(ctx, strconv.Itoa(i))
		stopOn(t, err)
		if y, _ := tensor.Data[float32](outputs.Get("y")); len(y) != 1 || y[0] != float32(i) {
			t.Errorf("job %d has the result %v", i, y)
		}
	}
	awaitQueue("two untouched jobs", func(c *jetstream.ConsumerInfo) bool { return c.NumPending == 2 && c.NumAckPending == 0 })
}

func TestEmbeddedServer(t *testing.T) {
	path, store := writeSqrtModel(t), filepath.Join(t.TempDir(), "new folder")
	w := startWorkerProcess(t, path, "--embedded", "--port", "0", "--store", store, "--name", "sqrt")
	address, err := url.Parse(w.url)
	stopOn(t, err)
	if !net.ParseIP(address.Hostname()).IsLoopback() {
		t.Errorf("the server listens on %s", address)
	}
	wantSqrt(t, "sqrt", "--nats", w.url)
	wantRefusal(t, exitFailure, "choose another --port", "worker", path, "--embedded", "--port", address.Port())
	wantRefusal(t, exitFailure, "another worker uses", "worker", path, "--embedded", "--port", "0", "--store", store)
	wantRefusal(t, exitFailure, "exists with --ack-wait 30s", "worker", path, "--nats", w.url, "--name", "sqrt", "--ack-wait", "1m")
	w.terminate()
	w.wantExit(exitOK)

	// The queue is still in the store, though the server now comes with another model.
	w = startWorkerProcess(t, path, "--embedded", "--port", "0", "--store", store, "--name", "other")
	wantRefusal(t, exitOK, "the jobs will wait", "run", "sqrt", "--nats", w.url)
}

func TestWorkerAndRemoteUsage(t *testing.T) {
	// Nothing connects here: each mistake is caught before that.
	const address = "nats://127.0.0.1:0"
	path := writeSqrtModel(t)
	for text, args := range map[string][]string{
		"give either":              {"worker", path},
		"or --embedded":            {"worker", path, "--embedded", "--nats", address},
		"--token is for --nats":    {"worker", path, "--embedded", "--token", "t"},
		"--store needs --embedded": {"worker", path, "--nats", address, "--store", "."},
		"from 0 to 65535":          {"worker", path, "--embedded", "--port", "65536"},
		"expected a URL":           {"run", path, "--nats", ""},
		"--creds needs --nats":     {"run", path, "--creds", "a"},
		"--window needs --nats":    {"run", path, "--window", "1"},
		"--lanes does nothing":     {"run", "model", "--nats", address, "--lanes", "2"},
		"go together":              {"run", "model", "--nats", address, "--tlskey", "a"},
		"needs --user":             {"run", "model", "--nats", address, "--password", "a"},
		"not both":                 {"run", "model", "--nats", address, "--creds", "a", "--nkey", "b"},
	} {
		wantRefusal(t, exitUsage, text, args...)
	}
}
