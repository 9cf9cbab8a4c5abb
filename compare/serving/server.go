package main

import (
	"bytes"
	"context"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/ortlane/ortlane/serve"
)

//go:embed peers.py
var peersScript []byte

// contender is a server, with the requests in its own form.
type contender struct {
	name     string
	command  []string // where PORT stands for a free one
	requests [][]byte
	decode   func(body []byte) ([]float32, error) // nil for one that computes nothing
}

func (b *bench) ortlaneServe(args ...string) []string {
	return append([]string{b.ortlane, "serve", "--http", "127.0.0.1:PORT", "--grpc", ""}, args...)
}

// python starts a server of peers.py, in the environment that has it.
func (b *bench) python(environment, server, model string, workers, batch int) []string {
	return []string{filepath.Join(b.peers, environment, "bin", "python"), "peers.py", server, "PORT", model, strconv.Itoa(workers), strconv.Itoa(batch)}
}

func freePort() (string, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	return strconv.Itoa(listener.Addr().(*net.TCPAddr).Port), listener.Close()
}

func (b *bench) measure(ctx context.Context, t table, c contender) (r result, err error) {
	port, err := freePort()
	if err != nil {
		return r, err
	}
	if err := os.WriteFile(filepath.Join(b.work, "peers.py"), peersScript, 0o600); err != nil {
		return r, err
	}
	var args []string
	for _, arg := range c.command {
		args = append(args, strings.Replace(arg, "PORT", port, 1))
	}
	var log bytes.Buffer
	cmd := exec.Command(args[0], args[1:]...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = b.work, &log, &log
	cmd.WaitDelay = time.Second
	cmd.Env = append(os.Environ(), "ORTLANE_API_KEY=", "HF_HUB_OFFLINE=1", "DO_NOT_TRACK=1", "INFINITY_ANONYMOUS_USAGE_STATS=0")
	kill := inOwnGroup(cmd)
	begin := time.Now()
	if err := cmd.Start(); err != nil {
		return r, err
	}
	ctx, cancel := context.WithCancelCause(ctx)
	exited := make(chan struct{})
	go func() {
		defer close(exited)
		cancel(errors.Join(errors.New("the server exited"), cmd.Wait()))
	}()
	defer func() {
		kill()
		<-exited
		if err != nil {
			err = fmt.Errorf("%w\n%s", err, log.Bytes()[max(0, log.Len()-2000):])
		}
	}()

	address := "127.0.0.1:" + port
	for c.try(address, t, 1) != nil && time.Since(begin) < 3*time.Minute {
		if ctx.Err() != nil {
			return r, context.Cause(ctx)
		}
		time.Sleep(5 * time.Millisecond)
	}
	start := time.Since(begin)
	if err := c.try(address, t, checked); err != nil {
		return r, err
	}
	if _, err := closedLoop(ctx, address, c.requests, t.connections, b.time/3); err != nil {
		return r, err
	}
	r, err = closedLoop(ctx, address, c.requests, t.connections, b.time)
	r.start = start
	return r, err
}

// checked is the number of requests whose answers are checked.
const checked = 8

// try sends the first requests, and checks their answers.
func (c contender) try(address string, t table, requests int) error {
	conn, err := dial(address)
	if err != nil {
		return err
	}
	defer conn.Close()
	for i := range requests {
		var body bytes.Buffer
		if err := conn.call(c.requests[i], &body); err != nil || c.decode == nil {
			return err
		}
		answer, err := c.decode(body.Bytes())
		if err == nil {
			err = t.check(i, answer)
		}
		if err != nil {
			return fmt.Errorf("the answer %.200q: %w", body.Bytes(), err)
		}
	}
	return nil
}

// serveNothing is the floor: the same server as ortlane's, which reads a request and answers with nothing.
func serveNothing(address string) error {
	server := serve.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { _, _ = io.Copy(io.Discard, r.Body) }))
	server.Addr = address
	return server.ListenAndServe()
}
