package main

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/ortlane/ortlane/cmd/ortlane/internal/format"
	"github.com/ortlane/ortlane/runtime/tensor"
	"github.com/ortlane/ortlane/text"
)

// embedOptions are the flags of embed.
type embedOptions struct {
	model   modelFlags
	input   inputFlags
	output  outputFlags
	columns []string
	outputs []string
	config  text.Config
	call    text.EmbedOptions
}

// textColumn is where texts are, unless --columns says otherwise.
const textColumn = "text"

func (o *embedOptions) register(flags *pflag.FlagSet) {
	// Of run's flags, only some apply to texts.
	shared := pflag.NewFlagSet("run", pflag.ContinueOnError)
	o.input.register(shared, "standard input")
	o.model.register(shared)
	share := func(names ...string) {
		for _, name := range names {
			flags.AddFlag(shared.Lookup(name))
		}
	}
	flags.SortFlags = false
	flags.StringArrayVarP(&o.input.args, "input", "i", nil, "`file` of texts (default: standard input)")
	flags.Var(choice(&o.input.format, []string{"text", "jsonl", "csv", "parquet"}, formatText, formatJSONL, formatCSV, formatParquet),
		"input-format", "(default: by the file's extension, else text)")
	flags.StringSliceVar(&o.columns, "columns", []string{textColumn}, "`names` of the columns or fields that hold the text; several are joined by a space")
	flags.StringSliceVar(&o.input.schema.Keep, "keep", nil, "`names` of fields or columns to copy to each answer, such as an id")
	share("encoding", "header", "skip-lines", "delimiter")
	o.output.register(flags)
	flags.StringSliceVar(&o.outputs, "outputs", []string{outputVector}, "`names` of what to write for each text: "+strings.Join(embedOutputs, ", "))

	flags.StringVar(&o.call.PromptName, "prompt-name", "", "`name` of the model's prompt to put before each text, such as query or document")
	flags.StringVar(&o.config.Prompt, "prompt", "", "`text` to put before each text, such as 'query: ' (default: the model's)")
	flags.Var(count(&o.config.MaxTokens, 1<<30), "max-length", "most tokens of a text (default: the model's)")
	flags.Var(choice(&o.call.Truncation, []string{"end", "start", "never"}, text.TruncateEnd, text.TruncateStart, text.TruncateNever),
		"truncate", "where a longer text is cut; never makes it a bad row (default: the model's)")
	flags.Var(count(&o.call.Dimensions, 1<<30), "dimensions", "first values of a vector to keep, for a model trained for that (default: all)")
	flags.Var(choice(&o.call.Normalization, []string{"yes", "no"}, text.NormalizeOn, text.NormalizeOff), "normalize", "whether vectors have length 1 (default: the model's)")
	flags.StringVar((*string)(&o.config.Pooling), "pooling", "", "`name` of the pooling, such as mean, cls or lasttoken (default: the model's)")
	flags.StringVar(&o.config.File, "onnx-file", "", "`name` of the ONNX file within MODEL (default: model.onnx, onnx/model.onnx or the only one)")
	flags.Var(&flagValue{kind: "name", set: func(name string) error {
		o.model.config.Outputs = []string{name}
		return nil
	}}, "onnx-output", "of the model's output that has the vectors (default: by its name and shape)")
	share("precision", "device", "max-memory", "lanes", "threads", "max-batch", "no-spin")
}

// settle checks the flags against each other, decides the input's format, and returns its columns of text.
func (o *embedOptions) settle() ([]tensor.Spec, error) {
	in := &o.input
	in.schema.ByName, in.lines.Certain = true, in.format != ""
	for _, path := range in.args {
		in.format = cmp.Or(in.format, formatOf(path))
	}
	if in.format == "" && in.describeCSV() {
		in.format = formatCSV
	}
	in.format = cmp.Or(in.format, formatText)
	other := slices.DeleteFunc(slices.Concat(o.columns, in.schema.Keep), func(name string) bool { return name == textColumn })
	switch {
	case len(in.args) > 1:
		return nil, errors.New("embed reads one file; join several with cat, or run it for each")
	case in.format == formatNPY:
		return nil, errors.New("texts are not read from .npy; give plain text, JSON Lines, CSV or Parquet")
	case in.format == formatText && len(other) > 0:
		return nil, fmt.Errorf("plain text has no column %s; give --input-format csv, jsonl or parquet", format.List(other))
	case in.format != formatCSV && in.describeCSV():
		return nil, errors.New("--header, --delimiter and --skip-lines are for CSV input")
	case o.call.PromptName != "" && o.config.Prompt != "":
		return nil, errors.New("give --prompt or --prompt-name, not both")
	case slices.ContainsFunc(o.outputs, func(name string) bool { return !slices.Contains(embedOutputs, name) }):
		return nil, fmt.Errorf("--outputs takes %s", format.List(embedOutputs))
	}
	var inputs []tensor.Spec
	for _, name := range o.columns {
		inputs = append(inputs, tensor.Spec{Name: name, Type: tensor.String, Shape: []int{-1}})
	}
	return inputs, cmp.Or(checkNames("columns", o.columns), checkNames("outputs", o.outputs))
}

func checkNames(flag string, names []string) error {
	if len(names) == 0 || len(slices.Compact(slices.Sorted(slices.Values(names)))) < len(names) {
		return fmt.Errorf("--%s needs at least one name, and each name once", flag)
	}
	return nil
}

// inEmbedTerms rewrites a message of package text so that it names flags, not Go fields.
var inEmbedTerms = strings.NewReplacer(
	"text.Config.MaxTokens", "--max-length", "Config.MaxTokens", "--max-length",
	"text.Config.Pooling", "--pooling", "Config.Pooling", "--pooling",
	"Config.Model.Outputs", "--onnx-output", "Config.File", "--onnx-file",
	"allow truncation", "leave out --truncate never",
).Replace
