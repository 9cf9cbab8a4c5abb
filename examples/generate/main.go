// Generate continues a text with a language model, and prints it as it comes.
//
//	pip install onnxruntime-genai onnx onnx-ir torch transformers
//	python -m onnxruntime_genai.models.builder -m HuggingFaceTB/SmolLM2-135M-Instruct -o smollm2 -p fp32 -e cpu
//	go run ./examples/generate -model ./smollm2 Once upon a time
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"

	"github.com/ortlane/ortlane/runtime"
	"github.com/ortlane/ortlane/text"
)

func main() {
	var opts text.GenerateOptions
	model := flag.String("model", "./smollm2", "a `folder` or Hugging Face repository with an ONNX decoder and its tokenizer.json")
	flag.IntVar(&opts.MaxTokens, "tokens", 100, "the most tokens to add")
	flag.Float64Var(&opts.Temperature, "temperature", 0, "above 0, draw tokens at random instead of taking the likeliest")
	flag.Uint64Var(&opts.Seed, "seed", 0, "above 0, repeat the same draws")
	flag.Parse()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := run(ctx, *model, strings.Join(flag.Args(), " "), opts, os.Stdout)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "generate:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, model, prompt string, opts text.GenerateOptions, out io.Writer) (err error) {
	rt, err := runtime.Open(ctx, runtime.Config{Download: true})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, rt.Close()) }()
	generator, err := text.NewGenerator(ctx, rt, model, text.Config{})
	if err != nil {
		return err
	}
	fmt.Fprint(out, prompt)
	defer fmt.Fprintln(out)
	// Any number of goroutines may run such a loop. Their steps share runs.
	for piece, err := range generator.Generate(ctx, prompt, opts) {
		if err != nil {
			return err
		}
		fmt.Fprint(out, piece)
	}
	return nil
}
