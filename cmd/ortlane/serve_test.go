package main

import (
	"bufio"
	"context"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/ortlane/ortlane/internal/testkit/testmodel"
	"github.com/ortlane/ortlane/runtime/tensor"
)

var servingLine = regexp.MustCompile(`msg=serving http=(\S+) grpc=(\S+)`)

var anyPorts = []string{"serve", "--http", "127.0.0.1:0", "--grpc", "127.0.0.1:0"}

// awaitLine passes a log on to the test's until a line matches.
func awaitLine(t *testing.T, log *bufio.Scanner, pattern *regexp.Regexp) []string {
	t.Helper()
	for log.Scan() {
		t.Log(log.Text())
		if match := pattern.FindStringSubmatch(log.Text()); match != nil {
			return match
		}
	}
	t.Fatalf("the log ended without %v", pattern)
	return nil
}

// startServe runs the command on ports of its own until the test ends.
func startServe(t *testing.T, args ...string) (httpAddress, grpcAddress string) {
	ctx, stop := context.WithCancel(context.Background())
	log, stderr := io.Pipe()
	var running sync.WaitGroup
	running.Go(func() {
		defer stderr.Close()
		if code := execute(ctx, append(anyPorts, args...), nil, io.Discard, stderr); code != exitOK {
			t.Errorf("serve exited with %d", code)
		}
	})
	t.Cleanup(func() {
		stop()
		running.Wait()
	})
	match := awaitLine(t, bufio.NewScanner(log), servingLine)
	running.Go(func() { _, _ = io.Copy(t.Output(), log) })
	return match[1], match[2]
}

func TestRunOnAServer(t *testing.T) {
	t.Setenv(keyVariable, "secret")
	address, _ := startServe(t, testmodel.Unary("Neg", tensor.Float32, "batch", 2).Write(t))
	args := []string{"run", "model", "--server", "http://" + address}
	code, stdout, stderr := ortlaneFed(t.Context(), "[1, 2]\n[3]\n", args...)
	if code != exitBadRows || !strings.HasPrefix(stdout, `{"y":[[-1,-2]]}`+"\n"+`{"line":2,"error":`) {
		t.Errorf("exit code %d, with\n%s%s", code, stdout, stderr)
	}
	expect(t, exitUsage, append(args, "--lanes", "2"), "give it to ortlane serve")
	expect(t, exitFailure, []string{"run", "other", "--server", "http://" + address}, `"other" was not found`)
	t.Setenv(keyVariable, "")
	expect(t, exitFailure, args, keyVariable)
}

func TestServeRefuses(t *testing.T) {
	t.Setenv(keyVariable, "")
	model := testmodel.Tiny().Write(t)
	expect(t, exitUsage, anyPorts, "name a model")
	expect(t, exitUsage, append(anyPorts, model, "--grpc", "127.0.0.1"), "--grpc", "expected an address")
	expect(t, exitUsage, append(anyPorts, model, "--tls-cert", model), "--tls-key")
	expect(t, exitFailure, append(anyPorts, model, testmodel.Tiny().Write(t)), "rename one")
	expect(t, exitFailure, append(anyPorts, fileWith(t, "bad.onnx", "damage")), "cannot be loaded")
}

// Nothing is bound here.
func TestAnAddressBeyondLoopbackNeedsAKey(t *testing.T) {
	for address, loopback := range map[string]bool{
		"127.0.0.1:0": true, "127.9.9.9:0": true, "[::1]:0": true, "[::ffff:127.0.0.1]:0": true,
		":0": false, "0.0.0.0:0": false, "[::]:0": false, "192.0.2.1:0": false, "[2001:db8::1]:0": false,
	} {
		var log strings.Builder
		resolve := func(f listenFlags, hasKey bool) error {
			_, err := f.resolve("http", address, hasKey, slog.New(slog.NewTextHandler(&log, nil)))
			return err
		}
		if err := resolve(listenFlags{}, false); (err == nil) != loopback || err != nil && !strings.Contains(err.Error(), keyVariable) {
			t.Errorf("%s without a key: %v", address, err)
		}
		if err := errors.Join(resolve(listenFlags{noKey: true}, false), resolve(listenFlags{cert: "server.pem"}, true)); err != nil || log.Len() > 0 {
			t.Errorf("%s with --no-key, or with a key and TLS: %v, %q", address, err, &log)
		}
		if err := resolve(listenFlags{}, true); err != nil || strings.Contains(log.String(), "in the clear") == loopback {
			t.Errorf("%s with a key and no TLS: %v, %q", address, err, &log)
		}
	}
}

func TestADrainThatTimesOutCutsRequestsOff(t *testing.T) {
	var log strings.Builder
	logger := slog.New(slog.NewTextHandler(&log, nil))
	l, err := (&listenFlags{http: "127.0.0.1:0"}).open(false, logger)
	if err != nil {
		t.Fatal(err)
	}
	ctx, signal := context.WithCancel(t.Context())
	defer signal()
	var ended sync.WaitGroup
	ended.Add(1) // the handler
	ended.Go(func() {
		response, err := http.Get("http://" + l.all[0].Addr().String())
		if err == nil {
			_ = response.Body.Close()
			t.Errorf("the request got %s", response.Status)
		}
	})
	err = l.serve(ctx, http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		defer ended.Done()
		signal()
		<-r.Context().Done()
	}), time.Millisecond, logger)
	ended.Wait()
	if err != nil || !strings.Contains(log.String(), "not drained within 1ms") {
		t.Errorf("got %v, and the log\n%s", err, &log)
	}
}

func TestServeWithTLS(t *testing.T) {
	// This server only lends its certificate, and a client that trusts it.
	lender := httptest.NewUnstartedServer(nil)
	lender.EnableHTTP2 = true
	lender.StartTLS()
	defer lender.Close()
	pair := lender.TLS.Certificates[0]
	key, err := x509.MarshalPKCS8PrivateKey(pair.PrivateKey)
	if err != nil {
		t.Fatal(err)
	}
	address, _ := startServe(t, testmodel.Tiny().Write(t),
		"--tls-cert", fileWith(t, "cert", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: pair.Certificate[0]}))),
		"--tls-key", fileWith(t, "key", string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}))))
	response, err := lender.Client().Get("https://" + address + "/v2/health/ready")
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK || response.ProtoMajor != 2 {
		t.Errorf("got %s over %s", response.Status, response.Proto)
	}
}

func readServingPage(t *testing.T) string {
	manual, err := os.ReadFile("../../docs/serving.md")
	if err != nil {
		t.Fatal(err)
	}
	return string(manual)
}

// manualBlock returns the first block of a language in docs/serving.md that has the given words.
func manualBlock(t *testing.T, language, words string) string {
	for _, block := range regexp.MustCompile("(?s)```"+language+"\r?\n(.*?)```").FindAllStringSubmatch(readServingPage(t), -1) {
		if strings.Contains(block[1], words) {
			return block[1]
		}
	}
	t.Fatalf("the manual has no %s block with %q", language, words)
	return ""
}

// runProgram returns what a program prints.
func runProgram(t *testing.T, program string, args ...string) string {
	t.Helper()
	output, err := exec.CommandContext(t.Context(), program, args...).CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", program, err, output)
	}
	return string(output)
}
