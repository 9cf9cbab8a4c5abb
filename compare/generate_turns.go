package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
)

// runningGenerator is a generator whose processes have started, with its turns so far.
type runningGenerator struct {
	generator
	children []*child
	turns    [][]generated
}

// warm starts a generator, and has it take a few steps of every generation.
func warm(g generator, all []generation) (*runningGenerator, error) {
	running := &runningGenerator{generator: g}
	for range g.processes {
		c, err := g.start()
		if err != nil {
			running.close()
			return nil, err
		}
		running.children = append(running.children, c)
	}
	short := slices.Clone(all)
	for i := range short {
		short[i].Tokens = min(short[i].Tokens, 4)
	}
	if _, err := g.run(running.children, short); err != nil {
		running.close()
		return nil, err
	}
	return running, nil
}

func (g *runningGenerator) close() {
	for _, c := range g.children {
		c.close()
	}
}

func (g *runningGenerator) takeTurn(all []generation) error {
	answers, err := g.run(g.children, all)
	if err == nil && !slices.EqualFunc(answers, all, func(a generated, one generation) bool { return len(a.IDs) == one.Tokens }) {
		err = errors.New("it did not generate the number of tokens that was asked for")
	}
	g.turns = append(g.turns, answers)
	return err
}

func tokensPerSecond(answers []generated) float64 {
	var tokens, seconds float64
	for _, a := range answers {
		tokens, seconds = tokens+float64(len(a.IDs)), max(seconds, a.Last)
	}
	return tokens / seconds
}

// fastestOf tries each setting once, reports them all, and leaves the best running.
func (b *sequenceBench) fastestOf(settings []generator, all []generation) (best *runningGenerator, _ error) {
	if len(settings) == 1 {
		return warm(settings[0], all)
	}
	most := 0.0
	for _, setting := range settings {
		g, err := warm(setting, all)
		if err == nil {
			err = g.takeTurn(all)
		}
		if err != nil {
			b.log.Warn("a setting failed", "setting", setting.setting, "error", err)
			b.out.printf("- Tried %s: it failed.\n", setting.setting)
		} else {
			speed := tokensPerSecond(g.turns[0])
			b.out.printf("- Tried %s: %s tokens a second.\n", setting.setting, figure(speed))
			if speed > most {
				best, g, most = g, best, speed
			}
		}
		if g != nil {
			g.close()
		}
	}
	if best == nil {
		return nil, errors.New("the peer failed at every setting")
	}
	b.out.printf("\n")
	best.turns = nil
	return best, nil
}

// race has ortlane and the best of a peer's settings take turns at the same generations.
func (b *sequenceBench) race(ctx context.Context, count int, target float64, setting string, peer ...generator) error {
	all, err := b.generations(ctx, count)
	if err != nil {
		return err
	}
	theirs, err := b.fastestOf(peer, all)
	if err != nil {
		return err
	}
	defer theirs.close()
	ours, err := warm(b.ours(ctx, setting), all)
	if err != nil {
		return err
	}
	defer ours.close()
	both := []*runningGenerator{ours, theirs}
	var ratios []float64
	for round := range b.rounds {
		for _, g := range []*runningGenerator{both[round%2], both[1-round%2]} {
			if err := g.takeTurn(all); err != nil {
				return fmt.Errorf("%s, %s: %w", g.name, g.setting, err)
			}
		}
		ratios = append(ratios, tokensPerSecond(ours.turns[round])/tokensPerSecond(theirs.turns[round]))
	}
	b.out.printf("| Contender | Setting | Tokens a second | First token: median, last | Peak memory | Generations as in the first line |\n|---|---|--:|--:|--:|--:|\n")
	for _, g := range both {
		first := func(share float64) string {
			return duration(medianOf(g.turns, func(answers []generated) float64 { return firstTokenTime(answers, share) }))
		}
		b.out.row(g.name, g.setting, figure(medianOf(g.turns, tokensPerSecond)), first(0.5)+", "+first(1),
			size(peakResident(g.children)), fmt.Sprint(agreeing(g.turns[0], ours.turns[0]), " of ", count))
	}
	b.out.printf("\nortlane has %s the tokens a second (%s to %s); the target is at least %s.\n",
		times(median(ratios)), times(slices.Min(ratios)), times(slices.Max(ratios)), times(target))
	return nil
}

func firstTokenTime(answers []generated, share float64) float64 {
	sorted := slices.SortedFunc(slices.Values(answers), func(a, b generated) int { return cmp.Compare(a.First, b.First) })
	return sorted[int(math.Ceil(share*float64(len(sorted))))-1].First
}

// agreeing counts the generations that are equal up to the end of text, which the peers ignore by choosing another token.
func agreeing(got, want []generated) (count int) {
	for i := range want {
		end := slices.Index(want[i].IDs, endOfText)
		if end < 0 {
			end = len(want[i].IDs)
		}
		if slices.Equal(got[i].IDs[:end], want[i].IDs[:end]) {
			count++
		}
	}
	return count
}
