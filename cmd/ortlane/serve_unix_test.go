//go:build unix

package main

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/ortlane/ortlane/internal/testkit/testmodel"
	"github.com/ortlane/ortlane/runtime/tensor"
)

func TestServeReloadsAndDrainsOnSignals(t *testing.T) {
	path := testmodel.Unary("Abs", tensor.Float32, 1).Write(t)
	cmd := commandProcess(t, []string{keyVariable + "="}, append(anyPorts, path)...)
	stderr, _ := cmd.StderrPipe()
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	log := bufio.NewScanner(stderr)
	conn, err := net.Dial("tcp", awaitLine(t, log, servingLine)[1])
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	testmodel.Unary("Neg", tensor.Float32, 1).WriteFile(t, path)
	_ = cmd.Process.Signal(syscall.SIGHUP)
	awaitLine(t, log, regexp.MustCompile("msg=reloaded"))

	// The server asks for the body once the request is in hand.
	const body = `{"inputs": [{"name": "x", "datatype": "FP32", "shape": [1], "data": [3]}]}`
	fmt.Fprintf(conn, "POST /v2/models/model/infer HTTP/1.1\r\nHost: localhost\r\nExpect: 100-continue\r\nContent-Length: %d\r\n\r\n", len(body))
	_, _ = conn.Read(make([]byte, 1))
	_ = cmd.Process.Signal(syscall.SIGTERM)
	awaitLine(t, log, regexp.MustCompile("draining"))
	fmt.Fprint(conn, body)
	if answer, _ := io.ReadAll(conn); !strings.Contains(string(answer), `"data":[-3]`) {
		t.Errorf("the last request got %q", answer)
	}
	if err := cmd.Wait(); err != nil {
		t.Error(err)
	}
}
