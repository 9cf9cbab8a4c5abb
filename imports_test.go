package ortlane_test

import (
	"os/exec"
	"slices"
	"strings"
	"testing"
)

const module = "github.com/ortlane/ortlane"

// goList returns the lines that go list prints.
func goList(t *testing.T, args ...string) []string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "go", append([]string{"list"}, args...)...)
	cmd.Stderr = t.Output()
	return strings.FieldsFunc(string(must(cmd.Output())(t)), func(r rune) bool { return r == '\n' })
}

func TestTheCoreLinksOnlyTheModulesThatTheManualNames(t *testing.T) {
	manual := readPage(t, "docs/install.md")
	modules := goList(t, "-deps", "-f", "{{with .Module}}{{.Path}}{{end}}", "./runtime/...", "./bindings/...")
	slices.Sort(modules)
	for _, name := range slices.Compact(modules) {
		if slices.ContainsFunc([]string{"prometheus", "opentelemetry", "nats", "spf13"}, func(word string) bool { return strings.Contains(name, word) }) {
			t.Errorf("importing the runtime pulls in %s", name)
		} else if !strings.Contains(manual, "`"+name+"`") {
			t.Errorf("importing the runtime pulls in %s, which docs/install.md does not name", name)
		}
	}
	if len(modules) == 0 {
		t.Error("go list names no module")
	}
}

func TestWhoImportsWhat(t *testing.T) {
	mayUseC := []string{"bindings/cgo", "internal/bench/cfloor"}
	for _, line := range goList(t, "-f", `{{.ImportPath}} {{join .Imports " "}}`, "./...") {
		fields := strings.Fields(line)
		importer := strings.TrimPrefix(fields[0], module+"/")
		for _, imported := range fields[1:] {
			if imported == "C" && !slices.Contains(mayUseC, importer) ||
				strings.HasPrefix(importer, "examples/") && strings.HasPrefix(imported, module+"/internal/") {
				t.Errorf("%s imports %s", importer, imported)
			}
		}
	}
}
