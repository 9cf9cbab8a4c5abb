package runtime_test

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

func TestTheTestsThatTheManualCitesExist(t *testing.T) {
	read := func(patterns ...string) string {
		var all strings.Builder
		for _, pattern := range patterns {
			paths, err := filepath.Glob(pattern)
			succeeds(t, err)
			for _, path := range paths {
				text, err := os.ReadFile(path)
				succeeds(t, err)
				all.Write(text)
			}
		}
		return all.String()
	}
	manual, tests := read("../docs/reliability.md", "../docs/memory.md", "../docs/weights.md"), read("*_test.go", "internal/*/*_test.go", "device/*_test.go")
	cited := regexp.MustCompile("`((?:Test|Benchmark)\\w+)`").FindAllStringSubmatch(manual, -1)
	if len(cited) == 0 {
		t.Fatal("the manual cites no test")
	}
	for _, name := range cited {
		if !strings.Contains(tests, "func "+name[1]+"(") {
			t.Errorf("the manual cites %s, which does not exist", name[1])
		}
	}
}
