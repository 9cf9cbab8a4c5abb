package main

import (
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
	for _, s := range specs {
		headed := false
		for _, l := range loadsOf(s.name) {
			c := all.Cases[caseName(s.name, l)]
			if c == nil {
				continue
			}
			if !headed {
				matrix.printf("\n### %s\n\n", s.name)
				matrix.table("Load", "Contender", "Requests/s", "p50", "p99", "Lead", "Setting")
				headed = true
			}
			matrix.caseRows(l, c)
			if peer, lead := c.winner(); peer != "" {
				wins = append(wins, []string{caseName(s.name, l), peer, times(lead), percent(c.noise())})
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
	md.printf("\n## All cases\n\nFigures are medians over the rounds. A lead is how many times faster than ortlane a contender is, "+
		"by p99 under Poisson arrivals and otherwise by rate. It is bold where a peer wins. "+
		"The lead of %q is the control, which would be 1 without noise. "+
		"Noise is how much it differs from ortlane in the median round.\n%s", control, matrix.String())
	m := all.Machine
	md.printf("\n## Hardware\n\n%s (%s), %d cores, %s, %s, ONNX Runtime %s.\n", m.Processor, m.Vectors, m.Cores, m.System, m.Go, m.ORT)
	return md.String()
}

func (c *caseResult) wins(e *entry) bool {
	return slices.Contains(peers, e.Contender) && c.against(e.Contender) > 1 && !e.behind()
}

func (c *caseResult) winner() (peer string, lead float64) {
	for _, e := range c.Entries {
		if ratio := c.against(e.Contender); c.wins(e) && ratio > lead {
			peer, lead = e.Contender, ratio
		}
	}
	return peer, lead
}

func (md *markdown) caseRows(l load, c *caseResult) {
	title, own := l.name, c.entry(ortlane)
	if l.kind == poisson {
		title += fmt.Sprintf(" (%s/s; %d requests a round)", figure(c.Offered), own.Rounds[0].Timed)
	}
	for _, e := range c.Entries {
		lead, rate, notes := times(c.against(e.Contender)), figure(e.median(round.rate)), []string{e.Setting}
		if e == own {
			lead = ""
		} else if c.wins(e) {
			lead = "**" + lead + "**"
		}
		p50, p99 := duration(e.median(round.p50)), duration(e.median(round.p99))
		if e.behind() {
			rate, p50, p99, lead = rate+", falls behind", "≥ "+p50, "≥ "+p99, ""
		}
		if batch := e.median(func(r round) float64 { return r.MeanBatch }); e.Contender == control {
			notes = append(notes, "noise "+percent(c.noise()))
		} else if batch > 0 {
			notes = append(notes, "mean batch "+figure(batch))
		}
		if lag := e.median(func(r round) float64 { return r.LagP99 }); lag > 0 {
			notes = append(notes, "p99 of sending "+duration(lag))
		}
		if background := func(r round) float64 { return r.Background }; e != own && own.median(background) > 0 {
			notes = append(notes, "busy goroutines at "+times(e.median(background)/own.median(background)))
		}
		md.row(title, e.Contender, rate, p50, p99, lead, strings.TrimPrefix(strings.Join(notes, "; "), "; "))
		title = ""
	}
}

func times(ratio float64) string { return fmt.Sprintf("%.2f×", ratio) }

func percent(factor float64) string { return fmt.Sprintf("%.1f%%", 100*(factor-1)) }

// figure rounds to three digits, and separates thousands.
func figure(v float64) string {
	if v < 100 {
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
