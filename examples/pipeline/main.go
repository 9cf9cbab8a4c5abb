// Pipeline embeds texts with a sentence model, and searches them or saves their embeddings.
//
//	go run ./examples/pipeline -query "stop waiting after a deadline"
//	go run ./examples/pipeline -in texts.txt -out embeddings.jsonl
//
// -in has one text a line, in UTF-8, or UTF-16 with a byte order mark. Blank lines are skipped. -out gets
// {"text": …, "embedding": […]} for each text, in order, at length 1, and appears only when it is complete.
//
// It fetches ONNX Runtime and the model if they are missing. Start reading at embed.go.
package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"

	"github.com/ortlane/ortlane/examples/pipeline/godocs"
	"github.com/ortlane/ortlane/runtime"
	"github.com/ortlane/ortlane/runtime/device"
	"github.com/ortlane/ortlane/text"
	"github.com/ortlane/ortlane/text/hub"
)

const (
	defaultModel = "Xenova/all-MiniLM-L6-v2"
	defaultQuery = "wait until all goroutines have finished"
)

type options struct {
	in, out, query, model, devices string
	top                            int
}

// streams are the program's standard files.
type streams struct {
	in       *os.File
	out, err io.Writer
}

func main() {
	var opts options
	flag.StringVar(&opts.in, "in", "", "a `file` with one text a line, or - for standard input (default: Go's doc comments)")
	flag.StringVar(&opts.out, "out", "", "write texts and embeddings to this JSON Lines `file`, or - for standard output")
	flag.StringVar(&opts.query, "query", "", "print the texts closest in meaning to this `text`")
	flag.IntVar(&opts.top, "top", 5, "how many matches to print")
	flag.StringVar(&opts.model, "model", defaultModel, "a Hugging Face `name`, or a folder with model.onnx and tokenizer.json")
	flag.StringVar(&opts.devices, "device", "cpu", "the `devices` to run on, such as cpu,cuda:0")
	flag.Parse()
	if flag.NArg() > 0 {
		fmt.Fprintf(os.Stderr, "pipeline: unexpected argument %q: name a file with -in, and put a -query in quotes\n", flag.Arg(0))
		os.Exit(2)
	}

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second Ctrl+C ends the program at once
	if err := run(ctx, opts, streams{os.Stdin, os.Stdout, os.Stderr}); err != nil {
		if ctx.Err() != nil {
			fmt.Fprintln(os.Stderr, "pipeline: interrupted")
			os.Exit(130)
		}
		fmt.Fprintln(os.Stderr, "pipeline:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, opts options, std streams) (err error) {
	if opts.in == "" && opts.out == "" {
		opts.query = cmp.Or(opts.query, defaultQuery)
	}
	if opts.top < 1 {
		return errors.New("-top must be at least 1")
	}
	devices, err := device.Parse(opts.devices)
	if err != nil {
		return err
	}
	status := newStatus(std.err)
	defer status.Clear()

	// Files come first, so that a mistyped name is reported before any download.
	var texts source = godocs.Paragraphs
	var in *os.File
	if opts.in != "" {
		in = std.in
		if opts.in != "-" {
			if in, err = os.Open(opts.in); err != nil {
				return err
			}
			defer in.Close()
		}
		texts = lines(in)
	}
	out, err := createOutput(opts.out, in, std.out)
	if err != nil {
		return err
	}
	defer out.discard()

	rt, err := runtime.Open(ctx, runtime.Config{Download: true, Devices: devices})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, rt.Close()) }()
	embedder, err := text.NewEmbedder(ctx, rt, opts.model, text.Config{Hub: hub.Options{Progress: status.download}})
	if err != nil {
		return err
	}
	best := search{keep: opts.top}
	if opts.query != "" {
		query, err := embedder.EmbedWith(ctx, text.EmbedOptions{PromptName: text.Query, Normalization: text.NormalizeOn}, text.Input{Text: opts.query})
		if err != nil {
			return err
		}
		best.query = query[0].Vector
	}

	status.start()
	err = embedAll(ctx, embedder, texts, func(e text.Embedding) error {
		status.count(e.Truncated)
		r := record{e.Input.Text, e.Vector}
		best.offer(r)
		return out.write(r)
	})
	if err != nil {
		return err
	}
	if err := out.commit(ctx); err != nil {
		return err
	}
	status.Clear()
	switch {
	case opts.query == "" && opts.out == "":
		status.Printf("Nothing was kept: -out saves the embeddings, and -query searches them.")
	case opts.query != "" && out.isStandard:
		best.print(std.err, opts.query)
	case opts.query != "":
		best.print(std.out, opts.query)
	}
	status.summarize(embedder)
	return nil
}
