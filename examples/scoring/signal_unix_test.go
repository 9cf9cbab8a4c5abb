//go:build unix

package main

import (
	"bufio"
	"cmp"
	"context"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"
)

func TestSIGHUPReloadsAndABadFileChangesNothing(t *testing.T) {
	path := filepath.Join(t.TempDir(), "model.onnx")
	install := func(file string) {
		content, err := os.ReadFile("testdata/" + file)
		if err = cmp.Or(err, os.WriteFile(path+".new", content, 0o600), os.Rename(path+".new", path)); err != nil {
			t.Fatal(err)
		}
	}
	install("churn.onnx")

	ctx, stop := context.WithTimeout(t.Context(), time.Minute)
	defer stop()
	reader, writer := io.Pipe()
	ended := make(chan error, 1)
	go func() {
		defer writer.Close()
		ended <- run(ctx, options{path: path, address: "127.0.0.1:0", timeout: time.Minute}, slog.New(slog.NewTextHandler(writer, nil)))
	}()
	log := bufio.NewScanner(reader)
	await := func(phrase string) string {
		for log.Scan() {
			if _, rest, found := strings.Cut(log.Text(), phrase); found {
				return rest
			}
		}
		t.Fatalf("the service ended with %v before it logged %q", <-ended, phrase)
		return ""
	}
	s := service("http://" + await("listening address="))
	s.expectAnswersOf(t, "churn")

	for _, step := range []struct{ file, logged string }{
		{"churn-linear.onnx", "model reloaded"}, {"export.py", "reload failed"}, {"columns.onnx", "reload failed"},
	} {
		install(step.file)
		if err := syscall.Kill(os.Getpid(), syscall.SIGHUP); err != nil {
			t.Fatal(err)
		}
		await(step.logged)
		s.expectAnswersOf(t, "churn-linear")
	}

	stop()
	_, _ = io.Copy(io.Discard, reader)
	if err := <-ended; err != nil {
		t.Error(err)
	}
}
