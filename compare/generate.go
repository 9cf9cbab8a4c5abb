package main

import (
	"cmp"
	"context"
	_ "embed"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/ortlane/ortlane/bindings/cgo"
	"github.com/ortlane/ortlane/internal/bench/workload"
	"github.com/ortlane/ortlane/runtime"
	"github.com/ortlane/ortlane/text"
	"github.com/ortlane/ortlane/text/tokenizer"
)

//go:embed python/generate.py
var generateScript string

const (
	smolLM      = "HuggingFaceTB/SmolLM2-135M-Instruct"
	endOfText   = 2 // its token
	generations = 16

	// generatorCommand makes this program a contender, whose peak memory is then its own.
	generatorCommand = "serve-generations"
)

// generation asks for just so many greedy tokens, whatever they are.
type generation struct {
	Prompt []int64 `json:"prompt"`
	Tokens int     `json:"tokens"`
}

// generated is the answer to one. The seconds count from the start of all those that were asked for together.
type generated struct {
	IDs         []int64
	First, Last float64
}

// generator is a contender at one setting, in processes of its own. All but llama-server read
// a list of generations as a line of JSON, and answer with a list of what they generated.
type generator struct {
	name, setting string
	processes     int
	start         func() (*child, error)
	run           func([]*child, []generation) ([]generated, error)
}

// generations returns prompts of real text. Their lengths are 8 to 38 tokens, and in another order their answers' are 16 to 76.
func (b *sequenceBench) generations(ctx context.Context, count int) (all []generation, _ error) {
	ids, err := b.promptTokens(ctx)
	if err != nil {
		return nil, err
	}
	for i := range count {
		length := b.scaled(8 + 2*i)
		all, ids = append(all, generation{ids[:length], b.scaled(16 + 4*((7*i+12)%generations))}), ids[length:]
	}
	return all, nil
}

func (b *sequenceBench) promptTokens(ctx context.Context) ([]int64, error) {
	texts, textsErr := workload.Texts(ctx, 8)
	t, err := tokenizer.Load(filepath.Join(b.model, "tokenizer.json"))
	if err = cmp.Or(textsErr, err); err != nil {
		return nil, err
	}
	return t.Encode(strings.Join(texts, "\n")).IDs, nil
}

var generatorConfigs = map[string]runtime.ModelConfig{
	"default": {}, "BatchOff": {Batching: runtime.BatchOff}, "PrecisionInt8": {Precision: runtime.PrecisionInt8},
}

func (b *sequenceBench) ours(ctx context.Context, setting string) generator {
	return generator{ortlane, setting, 1, func() (*child, error) {
		self, err := os.Executable()
		if err != nil {
			return nil, err
		}
		return startProcess(ctx, self, generatorCommand, b.model, setting)
	}, func(processes []*child, all []generation) ([]generated, error) {
		return ask[[]generated](processes[0], all)
	}}
}

// inBatches sorts the generations by length, which no server could, so that a batch's rows end at about
// one time. It gives each batch to the process with the fewest steps so far.
func inBatches(rows int) func([]*child, []generation) ([]generated, error) {
	return func(processes []*child, all []generation) ([]generated, error) {
		byLength := make([]int, len(all))
		for i := range byLength {
			byLength[i] = i
		}
		slices.SortStableFunc(byLength, func(a, b int) int { return all[b].Tokens - all[a].Tokens })
		shares, steps := make([][]int, len(processes)), make([]int, len(processes))
		for batch := range slices.Chunk(byLength, rows) {
			p := slices.Index(steps, slices.Min(steps))
			shares[p], steps[p] = append(shares[p], batch...), steps[p]+all[batch[0]].Tokens
		}
		answers := make([]generated, len(all))
		var group errgroup.Group
		for p, share := range shares {
			group.Go(func() error {
				order := []generation{}
				for _, i := range share {
					order = append(order, all[i])
				}
				own, err := ask[[]generated](processes[p], order)
				for n, answer := range own {
					answers[share[n]] = answer
				}
				return err
			})
		}
		return answers, group.Wait()
	}
}

func serveGenerations(ctx context.Context, folder, setting string, in io.Reader, out io.Writer) error {
	rt, err := runtime.Open(ctx, runtime.Config{Download: true})
	if err != nil {
		return err
	}
	defer rt.Close()
	g, err := text.NewGenerator(ctx, rt, folder, text.Config{Model: generatorConfigs[setting]})
	for orders := json.NewDecoder(in); err == nil && orders.More(); {
		var all []generation
		if err := orders.Decode(&all); err != nil {
			return err
		}
		answers, runErr := allAtOnce(all, func(one generation, got func(ids ...int64)) error {
			for token, err := range g.Tokens(ctx, one.Prompt, text.GenerateOptions{MaxTokens: one.Tokens, StopTokens: []int64{}}) {
				if err != nil {
					return err
				}
				got(token.ID)
			}
			return nil
		})
		err = cmp.Or(runErr, json.NewEncoder(out).Encode(answers))
	}
	return err
}

// allAtOnce gives each generation a goroutine, and notes when its tokens come.
func allAtOnce(all []generation, generate func(one generation, got func(ids ...int64)) error) ([]generated, error) {
	answers, start := make([]generated, len(all)), time.Now()
	var group errgroup.Group
	for i, one := range all {
		group.Go(func() error {
			return generate(one, func(ids ...int64) {
				a, now := &answers[i], time.Since(start).Seconds()
				a.IDs, a.First, a.Last = append(a.IDs, ids...), cmp.Or(a.First, now), now
			})
		})
	}
	return answers, group.Wait()
}

func (b *sequenceBench) generationPython(ctx context.Context) (string, error) {
	return environment(ctx, b.log, "generate", []string{"onnxruntime==" + cgo.Loaded().Version(), "onnxruntime-genai==0.18.0", "gguf==0.19.0", "safetensors==0.8.0", "numpy==2.4.6"})
}

// genAI is onnxruntime-genai with static batches of so many rows, or with its Engine. It holds
// Python's global lock while it computes, so each of several runs is a process.
func (b *sequenceBench) genAI(ctx context.Context, way string, rows int, th threading) generator {
	model := b.model
	if rows == 1 { // With the pruned export, a padded batch gets wrong tokens and the Engine fails.
		model = cmp.Or(b.prunedModel, model)
	}
	return generator{"onnxruntime-genai", fmt.Sprintf("%s of %s, %v", way, counted(rows, "row"), th), th.Runs, func() (*child, error) {
		python, err := b.generationPython(ctx)
		if err != nil {
			return nil, err
		}
		return startProcess(ctx, python, "-c", generateScript, model, way, strconv.Itoa(rows), strconv.Itoa(th.Threads))
	}, inBatches(rows)}
}

func (b *sequenceBench) againstBatchOff(ctx context.Context) error {
	return b.race(ctx, generations, 4, "default", b.ours(ctx, "BatchOff"))
}

func (b *sequenceBench) againstGenAI(ctx context.Context) error {
	wide := threading{1, cores(), true}
	return b.race(ctx, generations, 1.5, "default", b.genAI(ctx, "batch", generations, wide), b.genAI(ctx, "batch", generations/2, wide),
		b.genAI(ctx, "batch", max(generations/cores(), 1), perCore()), b.genAI(ctx, "batch", 1, perCore()), b.genAI(ctx, "Engine", generations, wide))
}

func (b *sequenceBench) oneGeneration(ctx context.Context) error {
	var settings []generator
	for _, threads := range slices.Compact([]int{cores(), max(cores()/2, 1)}) {
		settings = append(settings, b.genAI(ctx, "batch", 1, threading{1, threads, true}))
	}
	return b.race(ctx, 1, 0.95, "default", settings...)
}
