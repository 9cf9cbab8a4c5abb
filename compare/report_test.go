package main

import (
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

// TestTargetsHaveTheirStatedLimits puts ortlane 1% to either side of each limit. Every other contender costs 1.
func TestTargetsHaveTheirStatedLimits(t *testing.T) {
	limits := map[string]float64{
		"ranker": 1, "tiny": 1.0 / 5, "stream": 2 * (1 + 1), "single": 1, "text": 1 / 1.1,
		"latency": 1.1, "resnet": 1 / 0.95, "crowd": 1 / 0.8, "poisson": 1, "busy": 1,
	}
	for _, row := range targets {
		for factor, want := range map[float64]verdict{0.99: met, 1.01: missed} {
			all := &results{Cases: map[string]*caseResult{}}
			for _, b := range row.bounds {
				costs := map[string][]float64{ortlane: {factor * limits[row.name]}}
				for _, other := range needs([]target{row}, b.name) {
					costs[other] = []float64{1}
				}
				all.Cases[b.name] = caseOf(costs)
			}
			if text, got := row.judge(all); got != want {
				t.Errorf("%s at %v× its limit is %v: %s", row.name, factor, got, text)
			}
		}
	}
}

func TestVerdicts(t *testing.T) {
	both := costAtMost("", 1, yalueFixed, yalueDynamic)
	behind := caseOf(map[string][]float64{ortlane: {1}, yalueFixed: {2}, yalueDynamic: {3}})
	behind.Offered, behind.entry(ortlane).Rounds[0].Behind = 1, true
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
		"0.90× the time of C floor": {costAtMost("", 1, floor), caseOf(map[string][]float64{ortlane: {1, 9, 10}, floor: {2, 10, 5}}), met},
		"1.00× the rate of C floor": {rateAtLeast("", 1, floor).strictly(), caseOf(map[string][]float64{ortlane: {1}, floor: {1}}), missed},
		"0.95× the time of C floor (within the noise of 10.0%)": {
			costAtMost("", 1, floor), caseOf(map[string][]float64{ortlane: {0.95}, floor: {1}, control: {0.95 * 1.1}}), met},
		"0.50× the p99 of yalue fixed, but falls behind": {both, behind, missed},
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
		"| **tiny: 3.00× the time of yalue dynamic**<br>ranker: 0.50× the time of yalue dynamic | no slower than yalue's dynamic session | **missed** |",
		"| tiny/1 | yalue dynamic | 3.00× | 2.0% |\n\n",
		"|  | yalue dynamic | 3,000 | 300 µs | 400 µs | **3.00×** | some |",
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

func TestTheCommandMeasuresOneRowAgainAndAgain(t *testing.T) {
	path := filepath.Join(t.TempDir(), "results.json")
	for range 2 {
		var out strings.Builder
		if err := run(t.Context(), []string{"-targets=tiny", "-scale=0.02", "-rounds=1", "-reuse", "-json", path}, &out, io.Discard); err != nil {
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
		"some of ranker,tiny": {"-targets=tiny,fast"},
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
