package main

import (
	"context"
	"fmt"
	"slices"

	"github.com/ortlane/ortlane/internal/bench/workload"
	"github.com/ortlane/ortlane/runtime"
)

// The contenders.
const (
	ortlane = "ortlane"
	control = "ortlane again"

	yalueFixed   = "yalue fixed"
	yalueDynamic = "yalue dynamic"
	yalueBatcher = "yalue batcher"
	pythonORT    = "Python onnxruntime"
	fastembed    = "fastembed"

	floor           = "C floor"
	allCores        = "plain ORT, all cores"
	onePerCore      = "one text per core"
	unpadded        = "no padding"
	batchOff        = "ortlane, BatchOff"
	ortlaneCapacity = "ortlane, 256 callers"
	yalueCapacity   = "yalue dynamic, 256 callers"
	noModel         = "no model"
	undisturbed     = "ortlane, undisturbed"
	oneText         = "one text alone"
)

// peers are the alternatives to ortlane. The other contenders are yardsticks.
var peers = []string{yalueFixed, yalueDynamic, yalueBatcher, pythonORT, fastembed}

type opener func(context.Context) (player, error)

type setting struct {
	name string
	open opener
}

type contender struct {
	name     string
	settings []setting
}

// only returns the contender with just the named setting, or unchanged if it has none of that name.
func (c contender) only(name string) contender {
	if i := slices.IndexFunc(c.settings, func(s setting) bool { return s.name == name }); i >= 0 {
		c.settings = c.settings[i : i+1]
	}
	return c
}

func sole(name, settingName string, open opener) contender {
	return contender{name, []setting{{settingName, open}}}
}

// lineup returns the contenders of a case, with ortlane first.
func (m *model) lineup(t turn) []contender {
	defaults := m.openOrtlane(runtime.ModelConfig{})
	own := func(open opener) contender { return sole(ortlane, "defaults", open) }
	plain := m.openDynamic(perCore(), cores())
	switch {
	case t.kind == keptCalls, t.kind == keptStream:
		return []contender{own(m.withOrtlane(ortlaneServer.pinned))}
	case t.kind == intoBuffers:
		return []contender{own(m.withOrtlane(ortlaneServer.allocations))}
	case t.kind == manyModels:
		return []contender{own(stateless(m.manyModels))}
	case t.kind == urgent:
		return []contender{own(defaults), sole(oneText, "1 thread", instead(plain, oneByOne(t.count)))}
	case t.kind == behindLarge:
		return []contender{own(defaults), sole(undisturbed, "", instead(defaults, oneByOne(largeRequest+1)))}
	case t.kind == overload:
		return append([]contender{own(defaults), sole(yalueDynamic, perCore().String(), plain)}, m.capacities()...)
	case t.kind == besideLight:
		lightOrtlane := func(ctx context.Context, light *model) (server, error) {
			return light.loadOrtlane(ctx, runtime.ModelConfig{})
		}
		lightYalue := func(_ context.Context, light *model) (server, error) { return light.newDynamic(perCore(), 0) }
		return []contender{own(m.beside(defaults, lightOrtlane)), sole(yalueDynamic, perCore().String(), m.beside(plain, lightYalue)), sole(undisturbed, "", defaults)}
	case t.fresh && t.kind == oneStream:
		return []contender{own(defaults)}
	case t.fresh:
		return []contender{own(defaults), sole(batchOff, "", m.openOrtlane(runtime.ModelConfig{Batching: runtime.BatchOff}))}
	}
	return slices.Concat([]contender{own(defaults)}, m.peers(t), m.yardsticks(t))
}

// peers returns each peer that can take the load, with all its settings.
func (m *model) peers(t turn) []contender {
	all := []contender{{yalueFixed, m.fixedSettings(t)}, {yalueDynamic, m.dynamicSettings(t)}, {yalueBatcher, m.batcherSettings(t)}}
	if !t.open() { // Python would pay for no goroutine, context or connection.
		all = append(all, contender{pythonORT, m.pythonSettings(t, "onnxruntime")})
	}
	if m.isText() {
		all = append(all, contender{fastembed, m.pythonSettings(t, "fastembed")})
	}
	return slices.DeleteFunc(all, func(c contender) bool { return len(c.settings) == 0 })
}

func (m *model) yardsticks(t turn) (all []contender) {
	if t.kind == oneStream || t.callers == saturating {
		var settings []setting
		for _, rows := range slices.DeleteFunc(slices.Clone(m.batches), func(rows int) bool { return rows > 64 }) {
			settings = append(settings, setting{fmt.Sprint("batch ", rows), m.openFloor(rows)})
		}
		if !m.heavy {
			settings = append(settings, setting{"batch 48", m.openFloor(48)})
		}
		all = append(all, contender{floor, settings})
	}
	if t.kind == poisson {
		all = append(all, sole(noModel, "", stateless(m.generatorAlone)))
	}
	if t.callers == 1 && m.slow {
		all = append(all, sole(allCores, "", m.openDynamic(threading{1, cores(), true}, 0)))
	}
	if t.kind == oneStream && m.isText() {
		all = append(all,
			sole(onePerCore, "", m.openGrouped(func(w *workload.Work) [][]int { return w.InArrivalOrder(1) })),
			sole(unpadded, "", m.openGrouped(func(w *workload.Work) [][]int { return w.ByExactLength(256) })))
	}
	return all
}
