// Voice finds speech in 1,000 audio streams at once, with the Silero voice detector.
//
//	pip download --no-deps silero-vad
//	unzip -j silero_vad-*.whl silero_vad/data/silero_vad.onnx
//	go run ./examples/voice -model silero_vad.onnx
//
// The model is recurrent. Each stream is a goroutine with a sequence, which keeps its state. It
// sends one chunk at a time, and the runtime batches across streams. Start reading at detector.go.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/ortlane/ortlane/runtime"
)

const howToFetch = `give the path of silero_vad.onnx with -model. Its makers ship it in their Python package:
	pip download --no-deps silero-vad
	unzip -j silero_vad-*.whl silero_vad/data/silero_vad.onnx
It is also in github.com/snakers4/silero-vad`

type options struct {
	model, audio    string
	streams, chunks int
	unbatched       bool
}

func main() {
	var opts options
	flag.StringVar(&opts.model, "model", "silero_vad.onnx", "the Silero `file`, of version 5 or later")
	flag.StringVar(&opts.audio, "audio", "", "a `file` of raw 16 kHz mono 16-bit little-endian samples (default: synthetic vowels and pauses)")
	flag.IntVar(&opts.streams, "streams", 1000, "how many streams to serve; each starts at its own place in the audio")
	flag.IntVar(&opts.chunks, "chunks", 100, "how many chunks of 32 ms each stream sends")
	flag.BoolVar(&opts.unbatched, "unbatched", false, "run each chunk alone, for comparison")
	flag.Parse()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := run(ctx, opts, os.Stdout)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "voice:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, opts options, out io.Writer) (err error) {
	if opts.streams < 1 || opts.streams > 100_000 || opts.chunks < 1 {
		return errors.New("-streams must be from 1 to 100000, and -chunks at least 1")
	}
	if _, err := os.Stat(opts.model); err != nil {
		return fmt.Errorf("%w; %s", err, howToFetch)
	}
	sound, err := readAudio(opts.audio)
	if err != nil {
		return err
	}
	rt, err := runtime.Open(ctx, runtime.Config{Download: true})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, rt.Close()) }()
	cfg := modelConfig()
	if opts.unbatched {
		cfg.Batching = runtime.BatchOff
	}
	model, err := rt.Load(ctx, opts.model, cfg)
	if err != nil {
		return err
	}

	start, spoken := time.Now(), make([]int, opts.streams)
	err = serve(ctx, model, sound, opts, func(stream int, speech float32) {
		if speech > 0.5 {
			spoken[stream]++
		}
	})
	if err != nil {
		return err
	}
	took, stats := time.Since(start), model.Stats()
	for stream, chunks := range spoken[:min(3, len(spoken))] {
		fmt.Fprintf(out, "stream %d: speech in %d of %d chunks\n", stream, chunks, opts.chunks)
	}
	perSecond := float64(stats.Rows) / took.Seconds()
	fmt.Fprintf(out, "%d streams, %d chunks, mean batch %.1f: %.0f chunks a second, enough for %.0f live streams\n",
		opts.streams, stats.Rows, stats.MeanBatch(), perSecond, perSecond*chunkSamples/sampleRate)
	if stats.Reason != "" {
		fmt.Fprintln(out, stats.Reason)
	}
	return nil
}

// serve runs all streams as fast as they are answered. Each calls heard for its chunks, in order.
func serve(ctx context.Context, model *runtime.Model, sound audio, opts options, heard func(stream int, speech float32)) error {
	streams, ctx := errgroup.WithContext(ctx)
	for stream := range opts.streams {
		streams.Go(func() error {
			sequence, err := model.OpenSequence(ctx)
			if err != nil {
				return fmt.Errorf("stream %d: %w", stream, err)
			}
			defer sequence.Close()
			d := newDetector(sequence)
			for i := range opts.chunks {
				speech, err := d.hear(ctx, sound.chunk(stream, i))
				if err != nil {
					return fmt.Errorf("stream %d: %w", stream, err)
				}
				heard(stream, speech)
			}
			return nil
		})
	}
	return streams.Wait()
}
