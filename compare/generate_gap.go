package main

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/ortlane/ortlane/text"
)

// arrival is what a long prompt did to the running generations, in seconds.
type arrival struct{ usual, longest, firstToken float64 }

func (b *sequenceBench) longestGap(ctx context.Context) error {
	g, err := text.NewGenerator(ctx, b.runtime, b.model, text.Config{})
	if err != nil {
		return err
	}
	defer g.Close()
	ids, err := b.promptTokens(ctx)
	if err != nil {
		return err
	}
	all, err := b.generations(ctx, generations)
	if err != nil {
		return err
	}
	prompt := ids[len(ids)-b.scaled(1000):]
	b.out.printf("| Running | Usual gap | Longest gap | Ratio: median, worst | First token of the %d-token prompt |\n|--:|--:|--:|--:|--:|\n", len(prompt))
	for _, running := range []int{1, generations} {
		rounds, ratios := make([]arrival, b.rounds), make([]float64, b.rounds)
		for i := range rounds {
			if rounds[i], err = arrive(ctx, g, all[:running], prompt, b.scaled(16)); err != nil {
				return err
			}
			ratios[i] = rounds[i].longest / rounds[i].usual
		}
		b.out.row(strconv.Itoa(running), duration(medianOf(rounds, func(a arrival) float64 { return a.usual })),
			duration(medianOf(rounds, func(a arrival) float64 { return a.longest })), times(median(ratios))+", "+times(slices.Max(ratios)),
			duration(medianOf(rounds, func(a arrival) float64 { return a.firstToken })))
	}
	b.out.printf("\nThe target is a ratio of at most %s.\n", times(5))
	return nil
}

// arrive sends the prompt once every generation has had so many gaps. The usual gap is the median
// from when all have started until then. Each goes on until it has a token after the prompt's first.
func arrive(ctx context.Context, g *text.Generator, running []generation, prompt []int64, gaps int) (a arrival, _ error) {
	var settled sync.WaitGroup
	settled.Add(len(running))
	tokenTimes, start, answered := make([][]float64, len(running)), time.Now(), make(chan struct{})
	group, ctx := errgroup.WithContext(ctx)
	for i, one := range running {
		group.Go(func() error {
			isSettled := sync.OnceFunc(settled.Done)
			defer isSettled()
			for _, err := range g.Tokens(ctx, one.Prompt, text.GenerateOptions{MaxTokens: 1 << 20, StopTokens: []int64{}}) {
				tokenTimes[i] = append(tokenTimes[i], time.Since(start).Seconds())
				if err != nil {
					return err
				}
				if len(tokenTimes[i]) > gaps {
					isSettled()
				}
				select {
				case <-answered:
					return nil
				default:
				}
			}
			return errors.New("a generation filled its context before the prompt was answered")
		})
	}
	settled.Wait()
	sent := time.Since(start).Seconds()
	group.Go(func() (err error) {
		defer close(answered)
		for _, err = range g.Tokens(ctx, prompt, text.GenerateOptions{MaxTokens: 1}) {
			a.firstToken = time.Since(start).Seconds() - sent
		}
		return err
	})
	if err := group.Wait(); err != nil {
		return a, err
	}
	allStarted := 0.0
	for _, at := range tokenTimes {
		allStarted = max(allStarted, at[0])
	}
	var usual []float64
	for _, at := range tokenTimes {
		for i := 1; i < len(at); i++ {
			if gap := at[i] - at[i-1]; at[i] > sent {
				a.longest = max(a.longest, gap)
			} else if at[i-1] >= allStarted {
				usual = append(usual, gap)
			}
		}
	}
	a.usual = median(usual)
	return a, nil
}
