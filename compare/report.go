package main

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
)

type markdown struct{ strings.Builder }

func (md *markdown) printf(format string, args ...any) { fmt.Fprintf(md, format, args...) }

func (md *markdown) row(cells ...string) { md.printf("| %s |\n", strings.Join(cells, " | ")) }

func (md *markdown) table(columns ...string) {
	md.row(columns...)
	md.printf("%s|\n", strings.Repeat("|---", len(columns)))
}

func report(all *results, rows []target) string {
	var md, matrix markdown
	md.printf("## Targets\n\n")
	if slices.ContainsFunc(slices.Collect(maps.Values(all.Cases)), func(c *caseResult) bool { return c.Scale < 1 }) {
		md.printf("Turns were shortened with `-scale`, so these figures are rough.\n\n")
	}
	md.table("Work", "Measured", "Target", "Result")
	for _, t := range rows {
		measured, v := t.judge(all)
		md.row(t.work, measured, t.goal, v.String())
	}

	var wins [][]string
	for _, model := range all.models() {
		matrix.printf("\n### %s\n\n", model)
		matrix.table("Load", "Contender", "Requests/s", "p50", "p99", "CPU/request", "Peak memory", "Lead", "Setting")
		for _, name := range all.loads(model) {
			c := all.Cases[model+"/"+name]
			matrix.caseRows(name, c)
			if peer, lead := c.winner(); peer != "" {
				wins = append(wins, []string{model + "/" + name, peer, times(lead), percent(c.noise(c.cost()))})
			}
		}
	}

	md.printf("\n## Where a peer wins\n\n")
	if len(wins) == 0 {
		md.printf("In none of the cases measured.\n")
	} else {
		md.table("Case", "Best peer", "Its lead", "Noise")
	}
	for _, win := range wins {
		md.row(win...)
	}
	md.printf("\n## All cases\n\nFigures are medians over the rounds. A lead is how many times better than ortlane a contender is, "+
		"by rate unless the load names another figure. It is bold where a peer wins. "+
		"The lead of %q is the control, which would be 1 without noise. "+
		"Noise is how much it differs from ortlane in the median round.\n%s", control, matrix.String())
	m := all.Machine
	md.printf("\n## Hardware\n\n%s (%s), %d cores, %s, %s, ONNX Runtime %s.\n", m.Processor, m.Vectors, m.Cores, m.System, m.Go, m.ORT)
	return md.String()
}

// inOrder sorts names as they stand in known. Others, which only saved results have, follow.
func inOrder(names, known []string) []string {
	place := func(name string) uint { return uint(slices.Index(known, name)) } // -1 becomes the greatest.
	slices.SortFunc(names, func(a, b string) int { return cmp.Or(cmp.Compare(place(a), place(b)), cmp.Compare(a, b)) })
	return slices.Compact(names)
}

func (all *results) models() []string {
	var names, known []string
	for name := range all.Cases {
		model, _, _ := strings.Cut(name, "/")
		names = append(names, model)
	}
	for _, s := range specs {
		known = append(known, s.name)
	}
	return inOrder(names, known)
}

func (all *results) loads(model string) []string {
	var names, known []string
	for name := range all.Cases {
		if load, ok := strings.CutPrefix(name, model+"/"); ok {
			names = append(names, load)
		}
	}
	if i := slices.IndexFunc(specs, func(s *spec) bool { return s.name == model }); i >= 0 {
		for _, l := range specs[i].loads {
			known = append(known, l.name)
		}
	}
	return inOrder(names, known)
}

func (c *caseResult) wins(e *entry) bool {
	return slices.Contains(peers, e.Contender) && c.lead(e.Contender) > 1 && !e.behind()
}

func (c *caseResult) winner() (peer string, lead float64) {
	for _, e := range c.Entries {
		if ratio := c.lead(e.Contender); c.wins(e) && ratio > lead {
			peer, lead = e.Contender, ratio
		}
	}
	return peer, lead
}

func (md *markdown) caseRows(title string, c *caseResult) {
	if c.Offered > 0 {
		title += fmt.Sprintf(" (%s/s)", figure(c.Offered))
	}
	if cost := c.cost(); cost.name != timeTaken.name {
		title += ", by " + cost.name
	}
	for _, e := range c.Entries {
		lead, rate := times(c.lead(e.Contender)), figure(e.median(round.rate))
		if slices.Contains([]string{ortlane, undisturbed, oneText}, e.Contender) { // The last two time other requests than ortlane's.
			lead = ""
		} else if c.wins(e) {
			lead = "**" + lead + "**"
		}
		if e.behind() {
			rate, lead = rate+", falls behind", ""
		}
		cpu := e.median(func(r round) float64 { return r.CPU })
		peak := cmp.Or(e.Peak, e.median(func(r round) float64 { return r.Peak }))
		md.row(title, e.Contender, rate, duration(e.median(round.p50)), duration(e.median(round.p99)), duration(cpu), size(peak), lead, c.notes(e))
		title = ""
	}
}

func (c *caseResult) notes(e *entry) string {
	if e.Contender == control {
		return "noise " + percent(c.noise(c.cost()))
	}
	notes := []string{e.Setting}
	note := func(text string, format func(float64) string, of func(round) float64) {
		if v := e.median(of); v > 0 {
			notes = append(notes, fmt.Sprintf(text, format(v)))
		}
	}
	note("mean batch %s", figure, func(r round) float64 { return r.MeanBatch })
	note("p99 of sending %s", duration, func(r round) float64 { return r.LagP99 })
	note("%s/s after the stall", figure, rateAfterStall.of)
	note("a result of %s", size, func(r round) float64 { return r.Kept })
	note("it pins %s", size, func(r round) float64 { return r.Pinned })
	note("%s threads", figure, threads.of)
	note("busy goroutines at %s steps/s", figure, func(r round) float64 { return r.Background })
	return strings.TrimPrefix(strings.Join(notes, "; "), "; ")
}

func times(ratio float64) string { return fmt.Sprintf("%.2f×", ratio) }

func percent(factor float64) string {
	if math.IsNaN(factor) || math.IsInf(factor, 0) { // A turn answered nothing in time.
		return "unknown size"
	}
	return fmt.Sprintf("%.1f%%", 100*(factor-1))
}

// figure rounds to three digits, and separates thousands.
func figure(v float64) string {
	if v < 100 || math.IsNaN(v) {
		return strconv.FormatFloat(v, 'g', 3, 64)
	}
	unit := math.Pow10(int(math.Log10(v)) - 2)
	digits := strconv.FormatFloat(math.Round(v/unit)*unit, 'f', 0, 64)
	for at := len(digits) - 3; at > 0; at -= 3 {
		digits = digits[:at] + "," + digits[at:]
	}
	return digits
}

func duration(seconds float64) string {
	switch {
	case seconds == 0:
		return ""
	case seconds < 1e-3:
		return figure(seconds*1e6) + " µs"
	case seconds < 1:
		return figure(seconds*1e3) + " ms"
	}
	return figure(seconds) + " s"
}

func size(bytes float64) string {
	switch {
	case bytes == 0:
		return ""
	case bytes < 1<<10:
		return figure(bytes) + " B"
	case bytes < 1<<20:
		return figure(bytes/(1<<10)) + " KiB"
	}
	return figure(bytes/(1<<20)) + " MiB"
}
