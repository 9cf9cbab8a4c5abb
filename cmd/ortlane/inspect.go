package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ortlane/ortlane/cmd/ortlane/internal/format"
	"github.com/ortlane/ortlane/internal/onnxfile"
	"github.com/ortlane/ortlane/runtime"
	"github.com/ortlane/ortlane/runtime/tensor"
)

func (a *app) inspectCommand() *cobra.Command {
	var (
		form   reportFlags
		model  modelFlags
		onlyGo bool
	)
	cmd := &cobra.Command{
		Use:   "inspect MODEL",
		Short: "Show a model's inputs, outputs and weights, whether it batches, and Go that calls it",
		Long: `Inspect loads a model and describes it: inputs, outputs, opsets and weights, whether its
requests can share a run and why, and a Go program that calls it with the flags given here.
For a language model, it also describes the cache, and the program uses a sequence.
Its inputs are placeholders, which a model that needs particular values refuses.

If ONNX Runtime refuses the model, what the file itself says is still shown, and the exit
code is 1.`,
		Example: `  ortlane inspect model.onnx
  ortlane inspect encoder.onnx --pad-axis sequence_length
  ortlane inspect model.onnx --go > main.go`,
		Args: oneModel,
		RunE: func(cmd *cobra.Command, args []string) error {
			if onlyGo && form.json {
				return usageError{errors.New(`give --go or --json, not both; the JSON has the program under "go"`)}
			}
			r, err := a.inspect(cmd, args[0], &model)
			switch {
			case r == nil || onlyGo && err != nil:
				return err
			case onlyGo:
				_, err := io.WriteString(cmd.OutOrStdout(), r.Go)
				return err
			}
			return errors.Join(err, form.write(cmd.OutOrStdout(), r))
		},
	}
	form.register(cmd)
	cmd.Flags().BoolVar(&onlyGo, "go", false, "write only the Go program")
	model.register(cmd.Flags())
	return cmd
}

type inspection struct {
	Version  int             `json:"version"`
	Path     string          `json:"path"`
	Bytes    byteSize        `json:"bytes"`
	Inputs   []specReport    `json:"inputs"`
	Outputs  []specReport    `json:"outputs"`
	Graph    *graphReport    `json:"graph,omitempty"`    // nil for an .ort file
	Batching *batchingReport `json:"batching,omitempty"` // nil if it did not load
	Decoder  *decoderReport  `json:"decoder,omitempty"`
	Go       string          `json:"go,omitempty"`
	Error    string          `json:"error,omitempty"`
}

type specReport struct {
	Name     string      `json:"name"`
	Type     string      `json:"type"`
	Shape    []int       `json:"shape"` // nil for any rank, and for what is no tensor
	Axes     []string    `json:"axes,omitempty"`
	Optional bool        `json:"optional,omitempty"`
	Key      string      `json:"key,omitempty"`
	Elem     *specReport `json:"elem,omitempty"`
	text     string
}

type graphReport struct {
	IRVersion int64            `json:"ir_version"`
	Opsets    map[string]int64 `json:"opsets"`
	Operators map[string]int   `json:"operators"`
	Weights   struct {
		Inline   byteSize            `json:"inline_bytes"`
		External map[string]byteSize `json:"external_bytes"` // by file
	} `json:"weights"`
}

type batchingReport struct {
	Batched  bool   `json:"batched"`
	Padded   bool   `json:"padded"`
	MaxBatch int    `json:"max_batch"`
	Reason   string `json:"reason"`
	Hint     string `json:"hint,omitempty"`
}

// inspect may return both a part of the report and an error.
func (a *app) inspect(cmd *cobra.Command, path string, f *modelFlags) (*inspection, error) {
	r := &inspection{Version: reportVersion, Path: path}
	rt, model, err := a.openModel(cmd, path, f)
	// Loading has the better message for a file that cannot be read.
	r.readFile(cmd.Context())
	if err != nil {
		r.Error = inFlagTerms(err.Error())
		if r.Graph == nil || cmd.Context().Err() != nil {
			return nil, err
		}
		return r, err
	}
	r.Inputs, r.Outputs = specReports(model.Inputs()), specReports(model.Outputs())
	schema := format.Schema{Inputs: model.Inputs(), BatchAxes: f.config.BatchAxes}
	r.Batching = batchingOf(model.Stats(), f.config, schema)
	if info, ok := model.Decoder(); ok {
		r.Decoder, r.Batching.Hint = &decoderReport{info.ContextLength, byteSize(info.TokenBytes), info.InPlace}, ""
		r.Go, err = decoderSnippet(path, f)
	} else {
		r.Go, err = snippet(path, f, schema, model.Outputs())
	}
	return r, errors.Join(err, rt.Close())
}

// readFile adds what the file says, if it is in the ONNX format.
func (r *inspection) readFile(ctx context.Context) {
	if info, err := os.Stat(r.Path); err == nil && info.Mode().IsRegular() {
		r.Bytes = byteSize(info.Size())
	}
	withGraph(ctx, r.Path, func(model *onnxfile.Model) {
		r.Inputs = specReports(slices.DeleteFunc(inputsOf(model), func(s tensor.Spec) bool { return isWeight(model, s.Name) }))
		r.Outputs, r.Graph = specReports(model.Graph.Outputs), graphOf(model)
	})
}

func graphOf(model *onnxfile.Model) *graphReport {
	g := &graphReport{IRVersion: model.IRVersion, Opsets: map[string]int64{}, Operators: map[string]int{}}
	for _, opset := range model.Opsets {
		g.Opsets[cmp.Or(opset.Domain, "ai.onnx")] = opset.Version
	}
	for graph := range model.Graphs() {
		for _, node := range graph.Nodes {
			g.Operators[strings.TrimPrefix(node.Domain+"."+node.OpType, ".")]++
		}
	}
	g.Weights.External = map[string]byteSize{}
	for t := range model.Tensors() {
		size, _ := t.ByteSize() // strings count as nothing
		if t.Storage == onnxfile.External {
			g.Weights.External[t.Location] += byteSize(size)
		} else {
			g.Weights.Inline += byteSize(size)
		}
	}
	return g
}

func specReports(specs []tensor.Spec) []specReport {
	reports := make([]specReport, len(specs))
	for i, s := range specs {
		r := specReport{Name: s.Name, Type: s.Type.String(), Axes: s.Axes, Optional: s.Optional, text: s.String()}
		if s.Elem != nil {
			r.Elem = &specReports([]tensor.Spec{*s.Elem})[0]
		} else if !s.AnyRank {
			r.Shape = append([]int{}, s.Shape...)
		}
		if s.Type == tensor.MapType {
			r.Key = s.Key.String()
		}
		reports[i] = r
	}
	return reports
}

func batchingOf(stats runtime.Stats, config runtime.ModelConfig, schema format.Schema) *batchingReport {
	b := &batchingReport{Batched: stats.Batched, Padded: stats.Padded, MaxBatch: stats.MaxBatch, Reason: inFlagTerms(stats.Reason)}
	switch {
	case b.Reason != "":
	case config.Batching == runtime.BatchOn:
		b.Reason = "--batching on is your word that rows are independent"
	default:
		b.Reason = "the graph keeps rows apart"
	}
	if !b.Batched || b.Padded || config.PadAxis != "" || config.NoPadding {
		return b
	}
	for _, spec := range schema.Required() {
		if axis := slices.Index(schema.RowShape(spec), -1); axis >= 0 && len(spec.Shape) <= 3 && axis < len(spec.Axes) && spec.Axes[axis] != "" {
			b.Hint = fmt.Sprintf("only equal lengths share a run; to pad the axis %q, or to learn why that cannot be, name it in --pad-axis", spec.Axes[axis])
			break
		}
	}
	return b
}

func (r *inspection) describe(p *page) {
	p.fieldf("Model", "%s, %v", r.Path, r.Bytes)
	if r.Decoder != nil {
		r.Decoder.describe(p, r.Inputs, r.Outputs)
	} else {
		describeSpecs(p, "Inputs", r.Inputs)
		describeSpecs(p, "Outputs", r.Outputs)
	}
	if r.Graph != nil {
		r.Graph.describe(p)
	}
	if r.Batching == nil {
		return
	}
	r.Batching.describe(p)
	p.WriteString("\n" + r.Go)
}

func describeSpecs(p *page, label string, specs []specReport) {
	if len(specs) == 0 {
		p.field(label, "none")
	}
	for _, s := range specs {
		p.field(label, s.text)
		label = ""
	}
}

func (g *graphReport) describe(p *page) {
	var opsets, operators []string
	for _, domain := range slices.Sorted(maps.Keys(g.Opsets)) {
		opsets = append(opsets, fmt.Sprint(domain, " ", g.Opsets[domain]))
	}
	p.fieldf("Opsets", "%s; IR version %d", strings.Join(opsets, ", "), g.IRVersion)

	const mostOperators = 8
	byCount := slices.SortedFunc(maps.Keys(g.Operators), func(a, b string) int { return cmp.Or(g.Operators[b]-g.Operators[a], cmp.Compare(a, b)) })
	for _, name := range byCount[:min(len(byCount), mostOperators)] {
		operators = append(operators, fmt.Sprint(g.Operators[name], " ", name))
	}
	if more := len(byCount) - mostOperators; more > 0 {
		operators = append(operators, "and "+plural(more, "more kind"))
	}
	p.field("Operators", cmp.Or(strings.Join(operators, ", "), "none"))

	p.fieldf("Weights", "%v inline", g.Weights.Inline)
	if slices.ContainsFunc(byCount, func(name string) bool { return strings.HasPrefix(name, "ai.onnx.ml.") }) {
		p.field("", "not counting what ai.onnx.ml operators, such as trees, hold themselves")
	}
	const mostFiles = 8
	files := slices.Sorted(maps.Keys(g.Weights.External))
	var rest byteSize
	for i, file := range files {
		if i < mostFiles {
			p.fieldf("", "%v in %q", g.Weights.External[file], file)
		} else {
			rest += g.Weights.External[file]
		}
	}
	if len(files) > mostFiles {
		p.fieldf("", "%v in %s", rest, plural(len(files)-mostFiles, "more file"))
	}
}

func (b *batchingReport) describe(p *page) {
	switch {
	case b.Padded:
		p.fieldf("Batching", "yes, up to %s a run, of unequal lengths too", plural(b.MaxBatch, "row"))
	case b.Batched:
		p.fieldf("Batching", "yes, up to %s a run", plural(b.MaxBatch, "row"))
	default:
		p.field("Batching", "no, each request runs alone")
	}
	p.field("", strings.TrimPrefix(b.Reason, "not batched: "))
	if b.Hint != "" {
		p.field("", b.Hint)
	}
}
