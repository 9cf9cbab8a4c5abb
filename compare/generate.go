package main

import (
	"cmp"
	"context"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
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

// generator is a contender at one setting, in a process of its own. All but llama-server read
// a list of generations as a line of JSON, and answer with a list of what they generated.
type generator struct {
	name, setting string
	start         func() (*child, error)
	run           func(*child, []generation) ([]generated, error)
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
	return generator{ortlane, setting, func() (*child, error) {
		self, err := os.Executable()
		if err != nil {
			return nil, err
		}
		return startProcess(ctx, self, generatorCommand, b.model, setting)
	}, askForGenerations}
}

func askForGenerations(c *child, all []generation) ([]generated, error) {
	return ask[[]generated](c, all)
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

// genAI is onnxruntime-genai with static batches of so many rows, or with its Engine.
func (b *sequenceBench) genAI(ctx context.Context, way string, rows int, th threading) generator {
	return generator{"onnxruntime-genai", fmt.Sprintf("%s of %s, %v", way, counted(rows, "row"), th), func() (*child, error) {
		python, err := b.generationPython(ctx)
		if err != nil {
			return nil, err
		}
		return startProcess(ctx, python, "-c", generateScript, cmp.Or(b.genaiModel, b.model), way, strconv.Itoa(rows), strconv.Itoa(th.Runs), strconv.Itoa(th.Threads))
	}, askForGenerations}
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

// runningGenerator is a generator whose process has started, with its turns so far.
type runningGenerator struct {
	generator
	*child
	turns [][]generated
}

// warm starts a generator, and has it take a few steps of every generation.
func warm(g generator, all []generation) (*runningGenerator, error) {
	c, err := g.start()
	if err != nil {
		return nil, err
	}
	short := slices.Clone(all)
	for i := range short {
		short[i].Tokens = min(short[i].Tokens, 4)
	}
	if _, err := g.run(c, short); err != nil {
		c.close()
		return nil, err
	}
	return &runningGenerator{generator: g, child: c}, nil
}

func (g *runningGenerator) takeTurn(all []generation) error {
	answers, err := g.run(g.child, all)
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
			size(1024*processStatus(g.cmd.Process.Pid, "VmHWM")), fmt.Sprint(agreeing(g.turns[0], ours.turns[0]), " of ", count))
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
