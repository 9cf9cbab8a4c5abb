package nats_test

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"os/exec"
	"os/signal"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"go.uber.org/goleak"

	ortnats "github.com/ortlane/ortlane/integrations/nats"
	"github.com/ortlane/ortlane/internal/compare"
	tm "github.com/ortlane/ortlane/internal/testkit/testmodel"
	"github.com/ortlane/ortlane/runtime"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// The test binary is also the server and the worker, when one of these variables describes it.
const (
	serverVariable = "ORTLANE_TEST_SERVER"
	workerVariable = "ORTLANE_TEST_WORKER"
)

var quiet = slog.New(slog.DiscardHandler)

func TestMain(m *testing.M) {
	playRole(serverVariable, runServer)
	playRole(workerVariable, runWorker)
	goleak.VerifyTestMain(m)
}

func playRole[Spec any](variable string, run func(context.Context, Spec) error) {
	text := os.Getenv(variable)
	if text == "" {
		return
	}
	go func() { // Never outlive the test.
		_, _ = io.Copy(io.Discard, os.Stdin)
		os.Exit(1)
	}()
	ctx, _ := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	var spec Spec
	err := json.Unmarshal([]byte(text), &spec)
	if err == nil {
		err = run(ctx, spec)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	os.Exit(0)
}

func must[T any](value T, err error) func(testing.TB) T {
	return func(tb testing.TB) T {
		tb.Helper()
		check(tb, err)
		return value
	}
}

func check(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

func wantError(tb testing.TB, err, kind error, text string) {
	tb.Helper()
	if err == nil || kind != nil && !errors.Is(err, kind) || !strings.Contains(err.Error(), text) {
		tb.Errorf("got error %v, want %v with %q", err, kind, text)
	}
}

// eventually waits for a condition. Its limit is there only to name what a hung test waited for.
func eventually(tb testing.TB, what string, condition func() bool) {
	tb.Helper()
	for limit := time.Now().Add(5 * time.Minute); !condition(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(limit) {
			tb.Fatal("gave up waiting for", what)
		}
	}
}

type process struct {
	cmd   *exec.Cmd
	lines chan string // closed at the end of its output
	wait  func() error
}

func startProcess[Spec any](tb testing.TB, variable string, spec Spec, env ...string) *process {
	cmd := exec.Command(must(os.Executable())(tb))
	cmd.Env = append(append(os.Environ(), env...), variable+"="+string(must(json.Marshal(spec))(tb)), "GORACE=halt_on_error=1 atexit_sleep_ms=0")
	cmd.Stderr = os.Stderr
	must(cmd.StdinPipe())(tb)
	stdout := must(cmd.StdoutPipe())(tb)
	check(tb, cmd.Start())
	p := &process{cmd: cmd, lines: make(chan string, 1<<10)}
	go func() {
		defer close(p.lines)
		for scanner := bufio.NewScanner(stdout); scanner.Scan(); {
			p.lines <- scanner.Text()
		}
	}()
	p.wait = sync.OnceValue(func() error {
		for range p.lines { // Wait must follow the last read.
		}
		return cmd.Wait()
	})
	tb.Cleanup(p.kill)
	return p
}

func (p *process) kill() {
	_ = p.cmd.Process.Kill()
	_ = p.wait()
}

func (p *process) expect(tb testing.TB, want string) {
	tb.Helper()
	if got := <-p.lines; got != want {
		tb.Fatalf("the process printed %q, want %q", got, want)
	}
}

type serverSpec struct {
	Dir        string // "" means no JetStream
	Port       int    // 0 lets the system choose
	MaxPayload int32
	MaxPending int64
	Routes     []int // the ports on which a cluster's servers meet
	Member     int   // this server's place in Routes
}

func newServer(spec serverSpec) (*server.Server, error) {
	options := &server.Options{Host: "127.0.0.1", Port: spec.Port, JetStream: spec.Dir != "", StoreDir: spec.Dir,
		MaxPayload: spec.MaxPayload, MaxPending: spec.MaxPending, NoSigs: true, NoLog: true}
	if spec.Port == 0 {
		options.Port = server.RANDOM_PORT
	}
	if spec.Routes != nil {
		options.ServerName = fmt.Sprint(spec.Member)
		options.Cluster = server.ClusterOpts{Name: "test", Host: "127.0.0.1", Port: spec.Routes[spec.Member]}
		for _, port := range spec.Routes {
			options.Routes = append(options.Routes, server.RoutesFromStr(fmt.Sprint("nats://127.0.0.1:", port))...)
		}
	}
	s, err := server.NewServer(options)
	if err != nil {
		return nil, err
	}
	s.Start()
	if !s.ReadyForConnections(time.Minute) {
		return nil, errors.New("the server did not start")
	}
	return s, nil
}

func runServer(ctx context.Context, spec serverSpec) error {
	s, err := newServer(spec)
	if err != nil {
		return err
	}
	fmt.Println(s.Addr().(*net.TCPAddr).Port)
	<-ctx.Done()
	s.Shutdown()
	return nil
}

// site is a server, as a rule in a process of its own, and a connection to it.
type site struct {
	tb        testing.TB
	spec      serverSpec
	server    *process
	inProcess *server.Server // in place of server
	conn      *nats.Conn
	js        jetstream.JetStream
}

func newSite(tb testing.TB) *site { return newSiteWith(tb, serverSpec{Dir: tb.TempDir()}) }

func newSiteWith(tb testing.TB, spec serverSpec) *site {
	s := &site{tb: tb, spec: spec}
	s.start()
	s.conn = s.dial()
	s.js = must(jetstream.New(s.conn))(tb)
	return s
}

// start starts the server, after the first time on the same port.
func (s *site) start() {
	s.server = startProcess(s.tb, serverVariable, s.spec)
	must(fmt.Sscan(<-s.server.lines, &s.spec.Port))(s.tb)
}

func (s *site) url() string { return fmt.Sprint("nats://127.0.0.1:", s.spec.Port) }

func dial(url string) (*nats.Conn, error) {
	return nats.Connect(url, nats.MaxReconnects(-1), nats.ReconnectWait(20*time.Millisecond), nats.Timeout(time.Minute),
		nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {}))
}

func (s *site) dial() *nats.Conn {
	conn := must(dial(s.url()))(s.tb)
	s.tb.Cleanup(conn.Close)
	return conn
}

func (s *site) client(name string, durable bool) *ortnats.Client {
	c := must(ortnats.Connect(s.tb.Context(), s.conn, name, ortnats.ClientConfig{Durable: durable}))(s.tb)
	s.tb.Cleanup(func() { _ = c.Close() })
	return c
}

// serve starts a worker in this process, for tests that reach into its model.
func (s *site) serve(model ortnats.Model, cfg ortnats.WorkerConfig) *ortnats.Worker {
	cfg.Logger = quiet
	w := must(ortnats.Serve(s.tb.Context(), s.dial(), model, cfg))(s.tb)
	s.tb.Cleanup(func() { _ = w.Shutdown(s.tb.Context()) })
	return w
}

func (s *site) stream(name string) jetstream.Stream {
	return must(s.js.Stream(s.tb.Context(), name))(s.tb)
}

// messages returns how many messages a stream holds, or -1 while the server is away.
func (s *site) messages(name string) int {
	ctx, cancel := context.WithTimeout(s.tb.Context(), time.Second)
	defer cancel()
	stream, err := s.js.Stream(ctx, name)
	if err != nil {
		return -1
	}
	return int(stream.CachedInfo().State.Msgs)
}

// consumer describes the workers' consumer for the model called "model".
func (s *site) consumer() *jetstream.ConsumerInfo {
	return must(s.js.Consumer(s.tb.Context(), jobStream, "workers"))(s.tb).CachedInfo()
}

func (s *site) awaitEmptyQueue() {
	s.tb.Helper()
	eventually(s.tb, "an empty queue", func() bool { return s.messages(jobStream) == 0 })
}

type workerSpec struct {
	URL, Path, PadAxis string
	Config             ortnats.WorkerConfig
	StallAfter         int64 // prints "stalled" and finishes nothing after so many calls
	CrashOn            float32
	HoldUntilSIGTERM   bool // prints "holding" for each call
}

func (s *site) startWorker(spec workerSpec, env ...string) *process {
	spec.URL = s.url()
	p := startProcess(s.tb, workerVariable, spec, env...)
	p.expect(s.tb, "ready")
	return p
}

func runWorker(ctx context.Context, spec workerSpec) error {
	rt, err := runtime.Open(ctx, runtime.Config{Download: true, Logger: quiet})
	if err != nil {
		return err
	}
	defer rt.Close()
	model, err := rt.Load(ctx, spec.Path, runtime.ModelConfig{PadAxis: spec.PadAxis})
	if err != nil {
		return err
	}
	conn, err := dial(spec.URL)
	if err != nil {
		return err
	}
	defer conn.Close()

	var calls atomic.Int64
	ready := make(chan struct{})
	spec.Config.Logger = quiet
	w, err := ortnats.Serve(ctx, conn, hooked{model, func(_ context.Context, inputs tensor.List) error {
		<-ready
		switch n := calls.Add(1); {
		case spec.CrashOn != 0 && first(inputs) == spec.CrashOn:
			os.Exit(3)
		case spec.HoldUntilSIGTERM:
			fmt.Println("holding")
			<-ctx.Done()
		case spec.StallAfter != 0 && n > spec.StallAfter:
			if n == spec.StallAfter+1 {
				fmt.Println("stalled")
			}
			<-ctx.Done()
		}
		return nil
	}}, spec.Config)
	if err != nil {
		return err
	}
	fmt.Println("ready")
	close(ready)
	<-ctx.Done()
	return w.Close()
}

// hooked calls before ahead of each request, which it may hold up or fail.
type hooked struct {
	*runtime.Model
	before func(context.Context, tensor.List) error
}

func (h hooked) Infer(ctx context.Context, inputs ...tensor.Tensor) (tensor.List, error) {
	if err := h.before(ctx, inputs); err != nil {
		return nil, err
	}
	return h.Model.Infer(ctx, inputs...)
}

// gate holds up every call until it is opened.
type gate struct {
	entered atomic.Int64
	opened  chan struct{}
}

func newGate(m *runtime.Model) (*gate, hooked) {
	g := &gate{opened: make(chan struct{})}
	return g, hooked{m, func(ctx context.Context, _ tensor.List) error {
		g.entered.Add(1)
		select {
		case <-g.opened:
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	}}
}

func (g *gate) await(tb testing.TB, calls int64) {
	tb.Helper()
	eventually(tb, "calls to arrive", func() bool { return g.entered.Load() >= calls })
}

func load(tb testing.TB, path string, cfg runtime.ModelConfig) *runtime.Model {
	rt := must(runtime.Open(tb.Context(), runtime.Config{Download: true, Logger: quiet}))(tb)
	tb.Cleanup(func() { _ = rt.Close() })
	return must(rt.Load(tb.Context(), path, cfg))(tb)
}

// Most tests serve mlp, from a file whose stem is "model".
var mlp = tm.MLP(1, 4, 8, 2)

const (
	jobStream    = "ortlane-v1-jobs-model"
	resultStream = "ortlane-v1-results-model"
)

func loadMLP(tb testing.TB) *runtime.Model { return load(tb, mlp.Write(tb), runtime.ModelConfig{}) }

func row(i int) tensor.Tensor { return tm.Random(uint64(i), "x", 1, 4) }

func floats(t tensor.Tensor) []float32 {
	data, _ := tensor.Data[float32](t)
	return data
}

func first(inputs tensor.List) float32 { return floats(inputs[0])[0] }

// wrong returns an error unless a call gave mlp's answer to row i, as computed in Go.
func wrong(i int, outputs tensor.List, err error) error {
	if err == nil {
		err = compare.Lists(outputs, tensor.List{tensor.New("y", tm.EvalMLP(mlp, floats(row(i))), 1, 2)}, 1e-5, 1e-4)
	}
	if err != nil {
		return fmt.Errorf("row %d: %w", i, err)
	}
	return nil
}

func inferRow(ctx context.Context, m runtime.Inferer, i int) error {
	outputs, err := m.Infer(ctx, row(i))
	return wrong(i, outputs, err)
}

func enqueueRows(tb testing.TB, c *ortnats.Client, from, to int) {
	tb.Helper()
	for i := from; i < to; i++ {
		check(tb, c.Enqueue(tb.Context(), fmt.Sprint(i), row(i)))
	}
}

func checkResults(tb testing.TB, c *ortnats.Client, from, to int) {
	tb.Helper()
	for i := from; i < to; i++ {
		outputs, err := c.Result(tb.Context(), fmt.Sprint(i))
		check(tb, wrong(i, outputs, err))
	}
}

func inBackground(do func() error) <-chan error {
	done := make(chan error, 1)
	go func() { done <- do() }()
	return done
}
