package main

import (
	"fmt"
	"math"
	"slices"
	"strings"
)

const plotWidth, plotHeight = 60, 13

// point is one trial.
type point struct {
	rate float64
	p99  seconds
	mark rune
}

// plot draws latency, on a logarithmic scale, against rate. A later point hides an earlier one.
func plot(points []point, target seconds) string {
	low, high, fastest := target/2, target*2, 0.0
	for _, p := range points {
		low, high, fastest = min(low, max(p.p99, 1e-9)), max(high, p.p99), max(fastest, p.rate)
	}
	step := math.Log(float64(high/low)) / (plotHeight - 1)
	above := func(s seconds) float64 { return math.Log(float64(max(s, low)/target)) / step }
	// A point is never rounded to the wrong side of the target's line.
	top, bottom := int(math.Ceil(above(high))), int(math.Ceil(above(low)))
	grid := make([][]rune, top-bottom+1)
	for row := range grid {
		grid[row] = slices.Repeat([]rune{' '}, plotWidth)
	}
	grid[top] = slices.Repeat([]rune{'-'}, plotWidth)
	for _, p := range points {
		grid[top-int(math.Ceil(above(p.p99)))][int(math.Round(p.rate/fastest*(plotWidth-1)))] = p.mark
	}

	var b strings.Builder
	fmt.Fprintf(&b, "%9s\n", "p99")
	for row, cells := range grid {
		label := ""
		if (top-row)%3 == 0 {
			label = (target * seconds(math.Exp(float64(top-row)*step))).String()
		}
		fmt.Fprintf(&b, "%9s |%s\n", label, strings.TrimRight(string(cells), " "))
	}
	fmt.Fprintf(&b, "%9s +%s\n", "", strings.Repeat("-", plotWidth))
	fmt.Fprintf(&b, "%9s  0%*s%*s\n", "", plotWidth/2+8, "requests a second", plotWidth/2-9, figure(fastest))
	return b.String()
}
