//go:build unix

package main

import (
	"os"
	"strings"
	"syscall"
	"testing"

	tm "github.com/ortlane/ortlane/internal/testkit/testmodel"
	"github.com/ortlane/ortlane/runtime/tensor"
)

func TestWorkerReloadsOnSIGHUP(t *testing.T) {
	path := tm.Unary("Neg", tensor.Float32, "batch", 1).Write(t)
	w := startWorkerProcess(t, path, "--embedded", "--port", "0")
	stopOn(t, os.Rename(writeSqrtModel(t), path))
	stopOn(t, w.cmd.Process.Signal(syscall.SIGHUP))
	w.awaitLog("msg=reloaded")
	wantSqrt(t, "model", "--nats", w.url)

	stopOn(t, os.Rename(writeSecret(t, []byte("no model")), path))
	stopOn(t, w.cmd.Process.Signal(syscall.SIGHUP))
	w.awaitLog("the old model goes on serving")
	wantSqrt(t, "model", "--nats", w.url)
	w.terminate()
	w.wantExit(exitOK)
	if strings.Contains(w.log.String(), "metrics and health") {
		t.Error("the worker listened without --listen")
	}
}
