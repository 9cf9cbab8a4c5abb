package main

import (
	"bytes"
	"encoding/xml"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
)

// caseOf makes a case from each contender's cost in each round: seconds per request, and p99.
func caseOf(costs map[string][]float64) *caseResult {
	c := &caseResult{Scale: 1}
	for contender, values := range costs {
		e := &entry{Contender: contender}
		for _, cost := range values {
			e.Rounds = append(e.Rounds, round{Rate: 1 / cost, P50: cost / 2, P99: cost})
		}
		c.Entries = append(c.Entries, e)
	}
	return c
}

// TestTargetsHaveTheirStatedLimits puts ortlane 1% to either side of each limit. Every figure of the others is 1.
func TestTargetsHaveTheirStatedLimits(t *testing.T) {
	// Each gives a round for every bound of a row, which is worse than the limit by a factor.
	slower := func(limit float64) func(float64) []round {
		return func(f float64) []round { return slices.Repeat([]round{{Rate: 1 / limit / f}}, 2) }
	}
	with := func(d details) round { return round{details: d} }
	rounds := map[string]func(f float64) []round{
		"intime": slower(1), "http": slower(1), "relay": slower(1), "single": slower(1),
		"ranker": slower(1.3), "stream": slower(1.1), "tiny": slower(1.0 / 4), "latency": slower(1.1),
		"burst":    func(f float64) []round { return []round{with(details{Peak: 1.5 * f}), {Rate: 1 / 1.05 / f}} },
		"priority": func(f float64) []round { return []round{{P99: 3 * f}} },
		"beside":   func(f float64) []round { return []round{{P50: 3 * f}, {Rate: 0.9 / f}} },
		"behind":   func(f float64) []round { return []round{{Rate: 0.5, P99: 0.1 * f}, {Rate: 1 / 1.1 / f}} },
		"window":   func(f float64) []round { return []round{with(details{Peak: 256 << 20 * f})} },
		"threads":  func(f float64) []round { return []round{with(details{Threads: 99.5 * f})} },
		"cpu":      func(f float64) []round { return []round{with(details{CPU: 1.5 * f})} },
		"overload": func(f float64) []round { return []round{{Rate: 0.9 / f}, with(details{AfterStall: 0.9 / f})} },
		"text":     func(f float64) []round { return []round{{Rate: 1.1 / f}, {Rate: 0.95 / f}} },
		"allocs":   func(f float64) []round { return []round{with(details{Allocations: 0.01 * f})} },
		"kept": func(f float64) []round {
			small, large := with(details{Kept: 4, Pinned: 1024 * f}), with(details{Kept: 1000, Pinned: 4000 * f})
			return []round{small, small, large, large}
		},
	}
	for _, row := range targets {
		for factor, want := range map[float64]verdict{0.99: met, 1.01: missed} {
			for i, b := range row.bounds {
				c := &caseResult{Entries: []*entry{{Contender: ortlane, Rounds: rounds[row.name](factor)[i : i+1]}}}
				for _, other := range b.others {
					c.Entries = append(c.Entries, &entry{Contender: other, Rounds: []round{{Rate: 1, P50: 1, P99: 1, details: details{CPU: 1, Peak: 1}}}})
				}
				if text, got := b.judge(c); got != want {
					t.Errorf("bound %d of %s at %v× its limit is %v: %s", i, row.name, factor, got, text)
				}
			}
		}
	}
}

func TestVerdicts(t *testing.T) {
	both := atMost("", timeTaken, 1, yalueFixed, yalueDynamic)
	behind := caseOf(map[string][]float64{ortlane: {1}, yalueFixed: {2}, yalueDynamic: {3}})
	behind.entry(ortlane).Rounds[0].Behind = true
	for want, c := range map[string]struct {
		bound   bound
		result  *caseResult
		verdict verdict
	}{
		"0.50× the time of yalue dynamic": {both, caseOf(map[string][]float64{ortlane: {1}, yalueFixed: {4}, yalueDynamic: {2}}), met},
		"0.25× the time of yalue fixed":   {both, caseOf(map[string][]float64{ortlane: {1}, yalueFixed: {4}}), unmeasured},
		"2.00× the time of yalue fixed":   {both, caseOf(map[string][]float64{ortlane: {8}, yalueFixed: {4}}), missed},
		"":                                {both, nil, unmeasured},
		// The ratios are 0.5, 0.9 and 2. The ratio of the medians would be 1.8.
		"0.90× the time of C floor": {atMost("", timeTaken, 1, floor), caseOf(map[string][]float64{ortlane: {1, 9, 10}, floor: {2, 10, 5}}), met},
		"0.95× the time of C floor (within the noise of 10.0%)": {
			atMost("", timeTaken, 1, floor), caseOf(map[string][]float64{ortlane: {0.95}, floor: {1}, control: {0.95 * 1.1}}), met},
		"0.50× the time of yalue fixed, but falls behind": {both, behind, missed},
	} {
		if got, v := c.bound.judge(c.result); got != want || v != c.verdict {
			t.Errorf("got %q, %v; want %q, %v", got, v, want, c.verdict)
		}
	}
}

func TestFigures(t *testing.T) {
	sorted := make([]time.Duration, 200)
	for i := range sorted {
		sorted[i] = time.Duration(i+1) * time.Millisecond
	}
	got := []string{figure(1234567), figure(999.7), figure(12.34), duration(2.5e-6), duration(1.5), duration(quantile(sorted, 0.99)), duration(quantile(sorted[:9], 0.99))}
	if want := []string{"1,230,000", "1,000", "12.3", "2.5 µs", "1.5 s", "198 ms", "9 ms"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func saved(t *testing.T, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "saved.json")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

const tinyAlone = `{"Version": 1, "Machine": {"Cores": 2}, "Cases": {"tiny/1": {"Scale": 1, "Entries": [
	{"Contender": "ortlane", "Rounds": [{"Rate": 1000, "P50": 0.001, "P99": 0.002}]},
	{"Contender": "yalue dynamic", "Setting": "some", "Rounds": [{"Rate": 3000, "P50": 0.0003, "P99": 0.0004}]},
	{"Contender": "ortlane again", "Rounds": [{"Rate": 1020, "P50": 0.001, "P99": 0.002}]}]}}}`

func TestSavedResultsGiveTablesAndAPlot(t *testing.T) {
	dir := t.TempDir()
	svg, joined := filepath.Join(dir, "plot.svg"), filepath.Join(dir, "joined.json")
	later := "\uFEFF" + strings.NewReplacer("tiny/1", "ranker/1", "3000", "500", "\n", "\r\n").Replace(tinyAlone)
	var first, second strings.Builder
	if err := run(t.Context(), []string{"-report", "-svg", svg, "-json", joined, saved(t, tinyAlone), saved(t, later)}, &first, io.Discard); err != nil {
		t.Fatal(err)
	}
	for _, want := range []string{
		"| **tiny/1: 3.00× the time of yalue dynamic**<br>ranker/1: 0.50× the time of yalue dynamic | no slower than yalue's dynamic session | **missed** |",
		"| tiny/1 | yalue dynamic | 3.00× | 2.0% |\n\n",
		"|  | yalue dynamic | 3,000 | 300 µs | 400 µs |  |  | **3.00×** | some |",
	} {
		if !strings.Contains(first.String(), want) {
			t.Errorf("no %q in\n%s", want, &first)
		}
	}
	if err := run(t.Context(), []string{"-report", joined}, &second, io.Discard); err != nil || second.String() != first.String() {
		t.Errorf("the joined file gave %v and\n%s", err, &second)
	}
	data, err := os.ReadFile(svg)
	var image struct{ XMLName xml.Name }
	if err != nil || xml.Unmarshal(data, &image) != nil || image.XMLName.Local != "svg" || !strings.Contains(string(data), "ranker: ") {
		t.Errorf("the plot is no SVG with a panel for ranker: %v", err)
	}
}

// The file is as the first release wrote it. Three of its loads are no longer measured.
func TestTheFirstReleasesResultsOpenWhole(t *testing.T) {
	const path = "testdata/version1.json"
	again := filepath.Join(t.TempDir(), "again.json")
	var out strings.Builder
	if err := run(t.Context(), []string{"-report", "-json", again, path}, &out, io.Discard); err != nil {
		t.Fatal(err)
	}
	for _, want := range []string{"| 256 | ortlane |", "| 10000 | ortlane |", "| busy | ortlane |", "| poisson50 (", "by p99 | ortlane |",
		"busy goroutines at", "× the time of C floor"} {
		if !strings.Contains(out.String(), want) {
			t.Errorf("no %q in\n%s", want, &out)
		}
	}
	before, beforeErr := os.ReadFile(path)
	after, afterErr := os.ReadFile(again)
	if beforeErr != nil || afterErr != nil || !bytes.Equal(bytes.TrimSpace(before), bytes.TrimSpace(after)) {
		t.Errorf("saved again, it is %s (%v, %v)", after, beforeErr, afterErr)
	}
	if err := run(t.Context(), []string{"-report", "-only=busy", path}, io.Discard, io.Discard); err != nil {
		t.Errorf("choosing a dropped case: %v", err)
	}
}

func TestTheCommandMeasuresOneRowAgainAndAgain(t *testing.T) {
	path := filepath.Join(t.TempDir(), "results.json")
	for range 2 {
		var out strings.Builder
		if err := run(t.Context(), []string{"-targets=tiny", "-scale=0.02", "-rounds=1", "-memory=false", "-reuse", "-json", path}, &out, io.Discard); err != nil {
			t.Fatal(err)
		}
		if text := out.String(); !strings.Contains(text, "× the rate of yalue") || !strings.Contains(text, "rough") ||
			strings.Contains(text, "not measured") || strings.Contains(text, yalueBatcher) {
			t.Errorf("got\n%s", text)
		}
	}
}

func TestRefusals(t *testing.T) {
	changed := func(from, to string) string { return saved(t, strings.Replace(tinyAlone, from, to, 1)) }
	for want, args := range map[string][]string{
		"some of intime,http": {"-targets=tiny,fast"},
		"no case matches":     {"-targets=tiny", "-only=ranker"},
		"missing closing":     {"-only=("},
		"-scale must":         {"-scale=NaN"},
		"-report needs":       {"-report"},
		"-reuse needs":        {"-reuse"},
		"does not exist":      {"-svg=absent/plot.svg"},
		"absent.json":         {"-report", "absent.json"},
		"invalid character":   {"-report", saved(t, "## Targets")},
		"version 2":           {"-report", changed(`"Version": 1`, `"Version": 2`)},
		"incomplete":          {"-report", changed(`"ortlane"`, `"other"`)},
		"cannot join":         {"-report", saved(t, tinyAlone), changed(`"Cores": 2`, `"Cores": 8`)},
		"none of the chosen":  {"-report", "-only=relay", saved(t, tinyAlone)},
	} {
		if err := run(t.Context(), args, io.Discard, io.Discard); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want an error with %q", args, err, want)
		}
	}
}
