//go:build unix

package runtime_test

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"
	"testing"

	"github.com/ortlane/ortlane/internal/testkit/orttest"
	"github.com/ortlane/ortlane/runtime"
)

const signalChildVariable = "ORTLANE_TEST_SIGNAL_CHILD"

func TestASignalledProcessDrainsAndExitsCleanly(t *testing.T) {
	if os.Getenv(signalChildVariable) != "" {
		serveUntilSignalled(t)
		return
	}
	for _, sig := range []os.Signal{syscall.SIGINT, syscall.SIGTERM} {
		child := orttest.Self(t.Context(), t, "-test.run=^"+t.Name()+"$")
		child.Env, child.Stderr = append(os.Environ(), signalChildVariable+"=1", "GORACE=atexit_sleep_ms=0"), os.Stderr
		pipe, err := child.StdoutPipe()
		expectError(t, err, nil)
		expectError(t, child.Start(), nil)
		output := bufio.NewReader(pipe)
		first, _ := output.ReadString('\n')
		expectError(t, child.Process.Signal(sig), nil)
		rest, _ := io.ReadAll(output)
		if err := child.Wait(); err != nil || first != "serving\n" {
			t.Errorf("after %v: %v\n%s%s", sig, err, first, rest)
		}
	}
}

// serveUntilSignalled keeps the queue full and ORT busy, and then shuts down as a service would.
func serveUntilSignalled(t *testing.T) {
	signalled, stop := signal.NotifyContext(t.Context(), syscall.SIGINT, syscall.SIGTERM)
	defer stop()
	rt := open(t)
	m := loadOn(t, rt, loopModel().Write(t), runtime.ModelConfig{Batching: runtime.BatchOff, QueueSize: 16, Threads: 2})
	var accepted int64
	for signalled.Err() == nil {
		expectError(t, errorOf(m.Submit(t.Context(), loopTrips(2000))), nil)
		accepted++
		if accepted == 32 {
			fmt.Println("serving")
		}
	}
	expectError(t, rt.Shutdown(t.Context()), nil)
	if m.Stats().Succeeded != accepted {
		t.Errorf("%d requests were accepted; stats: %+v", accepted, m.Stats())
	}
}
