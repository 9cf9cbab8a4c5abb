package main

import (
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/ortlane/ortlane/runtime"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// Silero hears 512 new samples at 16 kHz, after 64 of the last chunk.
const chunkPeriod, chunkWindow = 32 * time.Millisecond, 576

// liveTurn is what pacing some streams in real time took. A chunk's latency counts from when it was due.
type liveTurn struct {
	processor float64         // seconds for each chunk, the pacing included
	latencies []time.Duration // sorted
	speech    []float32       // each stream's last answer
}

func voiceChunk(random *rand.Rand) tensor.List {
	samples := make([]float32, chunkWindow)
	for i := range samples {
		samples[i] = float32(random.NormFloat64()) / 10
	}
	return tensor.List{tensor.New("input", samples, 1, chunkWindow), tensor.New("sr", []int64{16000})}
}

func (b *sequenceBench) liveStreams(ctx context.Context) error {
	streams, chunks := b.scaled(1000), b.scaled(100)
	var models [2]*runtime.Model
	for i, setting := range []string{"default", "BatchOff"} {
		cfg := generatorConfigs[setting]
		cfg.Name, cfg.State, cfg.Example = setting, map[string]string{"state": "stateN"}, voiceChunk(rand.New(rand.NewPCG(1, 1)))
		var err error
		if models[i], err = b.runtime.Load(ctx, b.silero, cfg); err != nil {
			return err
		}
		defer models[i].Close()
		if _, err := paceStreams(ctx, models[i], streams, b.scaled(10)); err != nil {
			return err
		}
	}
	var turns [2][]liveTurn
	var ratios []float64
	for round := range b.rounds {
		for _, i := range []int{round % 2, 1 - round%2} {
			turn, err := paceStreams(ctx, models[i], streams, chunks)
			if err != nil {
				return err
			}
			turns[i] = append(turns[i], turn)
		}
		ours, alone := turns[0][round], turns[1][round]
		if !slices.EqualFunc(ours.speech, alone.speech, func(a, b float32) bool { return math.Abs(float64(a-b)) < 1e-3 }) {
			return fmt.Errorf("in round %d, sharing runs changed an answer", round+1)
		}
		ratios = append(ratios, ours.processor/alone.processor)
	}
	b.out.printf("| %d streams | Processor time a chunk | Latency: p50, p99 | Mean batch | Keeps up |\n|---|--:|--:|--:|---|\n", streams)
	for i, m := range models {
		latency := func(share float64) float64 {
			return medianOf(turns[i], func(t liveTurn) float64 { return quantile(t.latencies, share) })
		}
		keepsUp := "yes"
		if latency(0.99) > chunkPeriod.Seconds() {
			keepsUp = "no: over 1% of chunks are answered after the next is due"
		}
		b.out.row(m.Name(), duration(medianOf(turns[i], func(t liveTurn) float64 { return t.processor })),
			duration(latency(0.5))+", "+duration(latency(0.99)), figure(m.Stats().MeanBatch()), keepsUp)
	}
	b.out.printf("\nSharing runs takes %s the processor time (%s to %s); the target is at most %s.\n",
		times(median(ratios)), times(slices.Min(ratios)), times(slices.Max(ratios)), times(0.5))
	return nil
}

// paceStreams has each stream send a chunk in every period, at a phase of its own. One that is late sends at once.
func paceStreams(ctx context.Context, model *runtime.Model, streams, chunks int) (liveTurn, error) {
	turn := liveTurn{latencies: make([]time.Duration, streams*chunks), speech: make([]float32, streams)}
	random, inputs := rand.New(rand.NewPCG(1, 2)), make([]tensor.List, streams)
	for i := range inputs {
		inputs[i] = voiceChunk(random)
	}
	group, ctx := errgroup.WithContext(ctx)
	before, start := processorTime(), time.Now().Add(chunkPeriod)
	for stream := range streams {
		due := start.Add(time.Duration(random.Int64N(int64(chunkPeriod))))
		group.Go(func() error {
			sequence, err := model.OpenSequence(ctx)
			if err != nil {
				return err
			}
			defer sequence.Close()
			for chunk := range chunks {
				time.Sleep(time.Until(due))
				outputs, err := sequence.Step(ctx, inputs[stream]...)
				if err != nil {
					return err
				}
				speech, err := tensor.Data[float32](outputs.Get("output"))
				if err != nil {
					return err
				}
				turn.speech[stream], turn.latencies[stream*chunks+chunk], due = speech[0], time.Since(due), due.Add(chunkPeriod)
			}
			return nil
		})
	}
	err := group.Wait()
	turn.processor = (processorTime() - before).Seconds() / float64(streams*chunks)
	slices.Sort(turn.latencies)
	return turn, err
}
