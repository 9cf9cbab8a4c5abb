package guard_test

import (
	"bufio"
	"bytes"
	"flag"
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/ortlane/ortlane/internal/testkit/opcases"
	"github.com/ortlane/ortlane/internal/testkit/orttest"
)

var (
	casesDir  = flag.String("cases", "", "a folder of ONNX's test cases, to sweep as well")
	only      = flag.String("only", "", "a regular expression for the names of the cases to sweep")
	every     = flag.Int("every", 16, "sweep only one trial in so many, or in eight times as many with -short")
	unguarded = flag.Bool("unguarded", false, "sweep plain ORT, to see which guards a version needs")
	patience  = flag.Duration("patience", time.Minute, "how long a trial may take before it counts as hung")
	resumeAt  = flag.String("resume", "", "the case and trial at which a child process of the sweep begins")
)

func TestMain(m *testing.M) { orttest.Main(m) }

// TestNoOperandCrashesAnOperatorOrLeavesItsOutputUnwritten gives every operator empty axes and
// extreme integers. Each run must fail, or give one answer whatever the memory held before.
// The runs are made in a child process, which is started again after each crash.
func TestNoOperandCrashesAnOperatorOrLeavesItsOutputUnwritten(t *testing.T) {
	if *resumeAt != "" {
		sweep(t)
		return
	}
	if testing.Short() {
		*every *= 8
	}
	trials := 0
	for next := "0 0"; next != ""; {
		child := orttest.Self(t.Context(), t, "-test.run=^"+t.Name()+"$",
			"-cases="+*casesDir, "-only="+*only, fmt.Sprint("-unguarded=", *unguarded), fmt.Sprint("-every=", *every), "-patience="+patience.String(), "-resume="+next)
		child.Env = append(os.Environ(), "GOTRACEBACK=none")
		out, err := child.CombinedOutput()
		var last string
		for lines := bufio.NewScanner(bytes.NewReader(out)); lines.Scan(); {
			switch kind, rest, _ := strings.Cut(lines.Text(), "\t"); kind {
			case "try":
				next, last, _ = strings.Cut(rest, "\t")
				trials++
			case "fault":
				t.Errorf("%s: %s", last, rest)
			case "note":
				t.Log(rest)
			case "done":
				next = ""
			}
		}
		switch {
		case last == "" && next != "":
			t.Fatalf("the sweep did not start: %v\n%s", err, out)
		case err != nil:
			t.Errorf("%s: the process ended: %v", last, err)
		}
	}
	t.Logf("%d trials", trials)
	if trials == 0 {
		t.Error("no case was tried")
	}
}

func sweep(t *testing.T) {
	var firstCase, firstTrial int
	if _, err := fmt.Sscan(*resumeAt, &firstCase, &firstTrial); err != nil {
		t.Fatal(err)
	}
	cases := opcases.Listed()
	if *casesDir != "" {
		cases = append(cases, opcases.FromONNX(*casesDir)...)
	}
	r, wanted := newRunner(t), regexp.MustCompile(*only)
	for i, c := range cases {
		if i < firstCase || !wanted.MatchString(c.Name) {
			continue
		}
		for k, trial := range trialsOf(c) {
			if i == firstCase && k < firstTrial || (i+k)%*every != 0 {
				continue
			}
			fmt.Printf("try\t%d %d\t%s, %s, %s\n", i, k+1, c.Name, trial.change, trial.form)
			hung := time.AfterFunc(*patience, func() { os.Exit(124) })
			err := r.try(c, trial)
			hung.Stop()
			if err != nil {
				fmt.Printf("fault\t%.200s\n", strings.ReplaceAll(err.Error(), "\n", " "))
			}
		}
		if r.answered == 0 && *every == 1 && (firstTrial == 0 || i > firstCase) {
			fmt.Printf("note\t%s never ran: %q\n", c.Name, r.lastErr)
		}
		r.answered = 0
	}
	fmt.Println("done")
}
