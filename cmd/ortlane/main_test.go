package main

import (
	"context"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/spf13/pflag"
	"go.uber.org/goleak"

	"github.com/ortlane/ortlane/internal/testkit/orttest"
)

// asCommand makes the test binary act as the command.
const asCommand = "ORTLANE_TEST_AS_COMMAND"

func TestMain(m *testing.M) {
	if os.Getenv(asCommand) != "" {
		main()
	}
	goleak.VerifyTestMain(m)
}

func ortlane(ctx context.Context, args ...string) (code int, stdout, stderr string) {
	return ortlaneFed(ctx, "", args...)
}

func ortlaneFed(ctx context.Context, stdin string, args ...string) (code int, stdout, stderr string) {
	var out, errs strings.Builder
	code = execute(ctx, args, strings.NewReader(stdin), &out, &errs)
	return code, out.String(), errs.String()
}

// commandProcess is for what needs a process of its own: signals, and the loading of the library.
func commandProcess(t *testing.T, env []string, args ...string) *exec.Cmd {
	cmd := orttest.Self(t.Context(), t, args...)
	cmd.Env = append(append(os.Environ(), asCommand+"=1", "GORACE=atexit_sleep_ms=0"), env...)
	return cmd
}

// reportOf runs a command with --json.
func reportOf[Report any](t *testing.T, wantCode int, args ...string) (r Report) {
	t.Helper()
	code, stdout, stderr := ortlane(t.Context(), append(args, "--json")...)
	if err := json.Unmarshal([]byte(stdout), &r); err != nil || code != wantCode {
		t.Fatalf("%q: exit code %d, %v, with\n%s%s", args, code, err, stdout, stderr)
	}
	return r
}

// expect checks an exit code, and that the output says all of says.
func expect(t *testing.T, wantCode int, args []string, says ...string) {
	t.Helper()
	code, stdout, stderr := ortlane(t.Context(), args...)
	for _, part := range says {
		if code != wantCode || !strings.Contains(stdout+stderr, part) {
			t.Errorf("%q: exit code %d, with\n%s%s\nwant %d, with %q", args, code, stdout, stderr, wantCode, part)
			return
		}
	}
}

func fileWith(t *testing.T, name, content string) string {
	path := filepath.Join(t.TempDir(), name)
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestTheManualAndTheHelpAgree(t *testing.T) {
	read := func(path string) string {
		text, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		return string(text)
	}
	known := map[string]bool{}
	for _, cmd := range new(app).rootCommand().Commands() {
		if cmd.Runnable() && (cmd.Example == "" || cmd.Long == "" || !strings.Contains(read("../../docs/command.md"), "`"+cmd.Name()+"`")) {
			t.Errorf("%s lacks help, an example or a place in the manual", cmd.Name())
		}
		cmd.Flags().VisitAll(func(flag *pflag.Flag) { known["--"+flag.Name] = true })
	}
	pages, _ := filepath.Glob("../../docs/*.md")
	for _, page := range append(pages, "formats.txt") {
		prose := regexp.MustCompile("(?s)```.*?```").ReplaceAllString(read(page), "") // Blocks are run by other tests.
		for _, flag := range regexp.MustCompile(`--[a-z][a-z-]+`).FindAllString(prose, -1) {
			if !known[flag] {
				t.Errorf("%s names %s, which no command has", page, flag)
			}
		}
	}
}
