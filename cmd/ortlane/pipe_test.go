package main

import (
	"os"
	"strings"
	"testing"
)

func TestAClosedOutputEndsTheRunQuietly(t *testing.T) {
	reader, stdout, err := os.Pipe()
	stopOn(t, err)
	defer stdout.Close()
	stopOn(t, reader.Close())
	var stderr strings.Builder
	code := execute(t.Context(), []string{"run", negation(t)}, strings.NewReader("[1, 2]\n"), stdout, &stderr)
	if code != exitClosedPipe || stderr.Len() > 0 {
		t.Errorf("exit code %d, with %q", code, &stderr)
	}
}
