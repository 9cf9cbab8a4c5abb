//go:build unix

package ortlane_test

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/ortlane/ortlane/internal/testkit/orttest"
	"github.com/ortlane/ortlane/internal/testkit/testmodel"
)

// A page's shell blocks are run in order, in one shell, in a folder with the files of newWorkspace.
// A whole Go program is saved there as main.go. A text block that directly follows a block lists lines
// of its output, in which … stands for any text; a program that has one is run at once. A comment
// before a block changes that:
//
//	<!-- server -->            Its last command keeps running. The next block is tried until it works.
//	<!-- run by: FILE -->      That test or script runs it.
//	<!-- not run: REASON -->   Nothing here can run it.
//
// A block in another language must have one of the last two.

// step is a block of a page that can be run.
type step struct {
	line                        int
	note, language, code, wants string
}

var runnableBlock = regexp.MustCompile("(?ms)^(?:<!-- ([^\n]*) -->\n)?```(sh|go|python)\n(.*?)^```\n(?:\n```text\n(.*?)^```)?")

func stepsOf(text string) (steps []step) {
	for _, at := range runnableBlock.FindAllStringSubmatchIndex(text, -1) {
		part := func(n int) string { return text[max(at[2*n], 0):max(at[2*n+1], 0)] }
		s := step{1 + strings.Count(text[:at[6]], "\n"), part(1), part(2), part(3), part(4)}
		if s.language != "go" || strings.HasPrefix(s.code, "package main") {
			steps = append(steps, s)
		}
	}
	return steps
}

// missing returns the wanted lines that output lacks.
func (s step) missing(output string) (lines []string) {
	for line := range strings.Lines(s.wants) {
		pattern := strings.ReplaceAll(regexp.QuoteMeta(strings.TrimSuffix(line, "\n")), "…", ".*")
		if !regexp.MustCompile("(?m)^" + pattern + "$").MatchString(output) {
			lines = append(lines, line)
		}
	}
	return lines
}

// workspace is where one page's commands run.
type workspace struct {
	dir, clone, bin string
	standIns        *strings.Replacer
}

func newWorkspace(t *testing.T, bin string) workspace {
	dir, clone := t.TempDir(), must(os.Getwd())(t)
	for name, content := range map[string]string{
		"churn.onnx":     string(must(os.ReadFile("examples/scoring/testdata/churn.onnx"))(t)),
		"customers.csv":  "id,age,spend,visits,calls\n7,-1.51,-0.05,3.32,-0.58\n",
		"articles.csv":   "id,title,body\n7,Bread,Knead the dough.\n",
		"ranker.onnx":    string(testmodel.MLP(1, 2, 256, 256, 1).Bytes()),
		"requests.jsonl": `{"x": [1, 2]}`,
	} {
		must(0, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600))(t)
	}
	httpPort, natsPort := freePort(t), freePort(t)
	cache := cmp.Or(os.Getenv("ORTLANE_CACHE"), filepath.Join(must(os.UserCacheDir())(t), "ortlane"))
	// These give a test its own paths and ports, and shorten what takes long.
	return workspace{dir, clone, bin, strings.NewReplacer(
		"/path/to/ortlane", `"$CLONE"`,
		"/opt/ortlane", "'"+cache+"'",
		"go install ./", `go -C "$CLONE" install ./`,
		"go run ./examples/pipeline", `go -C "$CLONE" run ./examples/pipeline -in examples/pipeline/testdata/texts.txt -query cats`,
		"go test ./...", ": this test is part of that",
		"127.0.0.1:8080", "127.0.0.1:"+httpPort,
		"127.0.0.1:8000", "127.0.0.1:"+httpPort,
		"127.0.0.1:4222", "127.0.0.1:"+natsPort,
		"ortlane serve ", "ortlane serve --grpc 127.0.0.1:0 --http 127.0.0.1:"+httpPort+" ",
		"--embedded", "--embedded --port "+natsPort,
		"ortlane bench ", "ortlane bench --warm-up 10ms --duration 50ms ",
		"--p99 5ms", "--p99 1h --trial 5ms",
	)}
}

func freePort(t *testing.T) string {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))(t)
	defer listener.Close()
	return fmt.Sprint(listener.Addr().(*net.TCPAddr).Port)
}

// script returns a shell script that runs the steps, each with its output in a file named after its line.
func (w workspace) script(steps []step) string {
	script, afterServer := "set -eo pipefail; outputs=$PWD; trap 'kill $(jobs -p) 2>/dev/null || :; wait' EXIT\n", false
	for _, s := range steps {
		code := w.standIns.Replace(s.code)
		switch {
		case s.language == "go":
			code = "cat > main.go <<'END'\n" + code + "END\n"
			if s.wants != "" {
				code += `go -C "$CLONE" run "$PWD/main.go"` + "\n"
			}
		case s.note == "server":
			code = strings.TrimSuffix(code, "\n") + " &\n"
		case afterServer:
			code = "until bash -eo pipefail <<'END'\n" + code + "END\ndo kill -0 $!; sleep 0.1; done\n"
		}
		script += fmt.Sprintf("{\n%s} > \"$outputs/%d.out\" 2>&1\n", code, s.line)
		afterServer = s.note == "server"
	}
	return script
}

// run returns what went wrong in the steps.
func (w workspace) run(ctx context.Context, steps []step) (faults []string) {
	ctx, cancel := context.WithTimeout(ctx, 8*time.Minute) // A first run compiles and downloads.
	defer cancel()
	shell := exec.CommandContext(ctx, "bash", "-c", w.script(steps))
	shell.Dir, shell.SysProcAttr = w.dir, &syscall.SysProcAttr{Setpgid: true}
	shell.Cancel = func() error { return syscall.Kill(-shell.Process.Pid, syscall.SIGKILL) }
	shell.Env = append(shell.Environ(), "CLONE="+w.clone, "GOBIN="+w.bin, "PATH="+w.bin+":"+os.Getenv("PATH"), "GOWORK=off", "ORTLANE_API_KEY=", "no_proxy=127.0.0.1,"+os.Getenv("no_proxy"))
	said, err := shell.CombinedOutput()
	for _, s := range steps {
		output, _ := os.ReadFile(filepath.Join(w.dir, fmt.Sprintf("%d.out", s.line))) // A step that was not reached has none.
		said = fmt.Appendf(said, "line %d printed:\n%s", s.line, output)
		for _, line := range s.missing(string(output)) {
			faults = append(faults, fmt.Sprintf("line %d does not print %q", s.line, line))
		}
	}
	if err != nil {
		faults = append(faults, err.Error())
	}
	if faults != nil {
		faults = append(faults, string(said))
	}
	return faults
}

// ownSteps returns the steps of a page that nothing else runs.
func ownSteps(t *testing.T, page string) (steps []step) {
	for _, s := range stepsOf(readPage(t, page)) {
		runner, elsewhere := strings.CutPrefix(s.note, "run by: ")
		switch {
		case elsewhere:
			if !strings.Contains(readPage(t, runner), page) {
				t.Errorf("%s:%d: %s does not mention the page", page, s.line, runner)
			}
		case strings.HasPrefix(s.note, "not run: "):
			t.Logf("%s:%d is %s", page, s.line, s.note)
		case s.language == "python":
			t.Errorf("%s:%d: nothing runs this", page, s.line)
		default:
			steps = append(steps, s)
		}
	}
	return steps
}

func TestTheManualsCommandsWork(t *testing.T) {
	for _, tool := range []string{"bash", "curl"} {
		if _, err := exec.LookPath(tool); err != nil {
			t.Skipf("the manual's commands need %s", tool)
		}
	}
	orttest.Library(t)
	bin := t.TempDir()
	build := exec.CommandContext(t.Context(), "go", "install", "./cmd/ortlane")
	build.Env, build.Stderr = append(os.Environ(), "GOBIN="+bin), t.Output()
	must(0, build.Run())(t)

	for _, page := range pages(t) {
		steps := ownSteps(t, page)
		if len(steps) == 0 || page == "docs/performance.md" { // Its commands are benchmarks, which take minutes.
			continue
		}
		t.Run(page, func(t *testing.T) {
			t.Parallel()
			for _, fault := range newWorkspace(t, bin).run(t.Context(), steps) {
				t.Error(fault)
			}
		})
	}

	for page, want := range map[string]string{
		"```sh\nortlane run churn.onnx --no-such-flag | cat\ntrue\n```\n": "exit status 2",
		"```sh\necho 12\n```\n\n```text\n1\n```\n":                        `line 2 does not print "1\n"`,
		"<!-- server -->\n```sh\nfalse\n```\n```sh\nfalse\n```\n":         "exit status 1",
	} {
		if got := fmt.Sprint(newWorkspace(t, bin).run(t.Context(), stepsOf(page))); !strings.Contains(got, want) {
			t.Errorf("faulty page %q gives %s, want %q", page, got, want)
		}
	}
}
