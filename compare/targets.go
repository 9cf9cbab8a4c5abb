package main

import (
	"fmt"
	"math"
	"slices"
	"strings"
)

// bound is one condition on ortlane in one case.
type bound struct {
	name   string   // of the case
	others []string // the bound must hold against each of them
	summed bool     // or against the sum of their times
	// ortlane's cost is at most limit times theirs, or its rate at least limit times theirs.
	limit  float64
	rate   bool
	strict bool // equal is not enough
}

type target struct {
	name       string // for -targets
	work, goal string
	bounds     []bound
}

var (
	goPeers   = []string{yalueFixed, yalueDynamic, yalueBatcher}
	textPeers = []string{yalueDynamic, yalueBatcher, pythonORT, fastembed}
)

func costAtMost(name string, limit float64, others ...string) bound {
	return bound{name: name, others: others, limit: limit}
}

func rateAtLeast(name string, limit float64, others ...string) bound {
	return bound{name: name, others: others, limit: limit, rate: true}
}

func (b bound) strictly() bound {
	b.strict = true
	return b
}

var targets = []target{
	{"ranker", "ranker, 256 callers", "at most 1.25× the floor; no slower than the timer batcher at its best",
		[]bound{costAtMost("ranker/256", 1.25, floor), costAtMost("ranker/256", 1, yalueBatcher)}},
	{"tiny", "tiny, 256 callers", "at least 5× yalue unbatched",
		[]bound{rateAtLeast("tiny/256", 5, yalueFixed, yalueDynamic)}},
	{"stream", "tiny, one `Stream`", "at most 2× the sum of the floor and an empty stream",
		[]bound{{name: "tiny/stream", others: []string{floor, emptyStream}, summed: true, limit: 2}}},
	{"single", "tiny and ranker, one caller", "no slower than yalue's dynamic session",
		[]bound{costAtMost("tiny/1", 1, yalueDynamic), costAtMost("ranker/1", 1, yalueDynamic)}},
	{"text", "MiniLM, mixed lengths", "at least 1.1× one text per core, 0.9× the rate with no padding, and ahead of every peer",
		[]bound{rateAtLeast("minilm/stream", 1.1, onePerCore), rateAtLeast("minilm/stream", 0.9, unpadded),
			rateAtLeast("minilm/stream", 1, textPeers...).strictly()}},
	{"latency", "MiniLM and ResNet-18, one caller", "at most 1.10× the latency of plain ORT on all cores",
		[]bound{costAtMost("minilm/1", 1.1, allCores), costAtMost("resnet18/1", 1.1, allCores)}},
	{"resnet", "ResNet-18, saturated", "at least 0.95× the best fixed lanes, threads and batch",
		[]bound{rateAtLeast("resnet18/stream", 0.95, bestFixed, floor)}},
	{"crowd", "10,000 callers", "at least 0.8× the rate at 256", crowdBounds()},
	{"poisson", "ranker, Poisson at 50%", "p99 below every peer's",
		[]bound{costAtMost("ranker/poisson50", 1, goPeers...).strictly(), costAtMost("ranker/poisson50", 1, pythonORT).strictly()}},
	{"busy", "ranker, every core busy", "no slower than the best peer",
		[]bound{costAtMost("ranker/busy", 1, goPeers...), costAtMost("ranker/busy", 1, pythonORT)}},
}

func crowdBounds() (bounds []bound) {
	for _, s := range specs {
		bounds = append(bounds, rateAtLeast(s.name+"/10000", 0.8, at256))
	}
	return bounds
}

// needs returns the contenders that the rows compare ortlane with in a case.
func needs(rows []target, name string) (contenders []string) {
	for _, t := range rows {
		for _, b := range t.bounds {
			if b.name == name {
				contenders = append(contenders, b.others...)
			}
		}
	}
	return contenders
}

type verdict int

const (
	met verdict = iota
	unmeasured
	missed
)

func (v verdict) String() string { return [...]string{"met", "not measured", "**missed**"}[v] }

// judge holds the bound against the strongest of the others that were measured. It can
// be missed without the rest, but not met.
func (b bound) judge(c *caseResult) (measured string, v verdict) {
	rivals := slices.Collect(slices.Chunk(b.others, 1))
	if b.summed {
		rivals = [][]string{b.others}
	}
	var worst float64
	var strongest []string
	for _, rival := range rivals {
		if ratio := c.against(rival...); math.IsNaN(ratio) {
			v = unmeasured
		} else if ratio > worst {
			worst, strongest = ratio, rival
		}
	}
	if strongest == nil {
		return "", unmeasured
	}
	value, room, measure := worst, b.limit/worst, "time" // room is above 1 where the bound holds
	if b.rate {
		value, room, measure = 1/worst, 1/worst/b.limit, "rate"
	}
	if c.Offered > 0 {
		measure = "p99"
	}
	measured = fmt.Sprintf("%.2f× the %s of %s", value, measure, strings.Join(strongest, " + "))
	if c.entry(ortlane).behind() {
		return measured + ", but falls behind", missed
	}
	if room < 1 || b.strict && room == 1 {
		v = missed
	}
	if noise := c.noise(); max(room, 1/room) < noise {
		measured += " (within the noise of " + percent(noise) + ")"
	}
	return measured, v
}

func (t target) judge(all *results) (measured string, worst verdict) {
	var lines []string
	for _, b := range t.bounds {
		line, v := b.judge(all.Cases[b.name])
		if worst = max(worst, v); line == "" {
			continue
		}
		if t.bounds[0].name != t.bounds[len(t.bounds)-1].name {
			model, _, _ := strings.Cut(b.name, "/")
			line = model + ": " + line
		}
		if v == missed {
			line = "**" + line + "**"
		}
		lines = append(lines, line)
	}
	return strings.Join(lines, "<br>"), worst
}
