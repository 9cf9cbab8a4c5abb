package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"slices"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/ortlane/ortlane/runtime"
	"github.com/ortlane/ortlane/text"
	"github.com/ortlane/ortlane/text/hub"
)

func (a *app) embedCommand() *cobra.Command {
	var o embedOptions
	cmd := &cobra.Command{
		Use:   "embed MODEL",
		Short: "Turn the texts of a file into vectors",
		Long: `Embed writes a vector for each line or row, in the same order. MODEL is a folder, or a
Hugging Face name with an optional @revision, which is downloaded once.

Plain text has one text a line. CSV, Parquet and JSON Lines have it in the column or field "text",
or in those that --columns names. A text over the model's limit is cut, and counted at the end.

A bad row gets its error in its place, the rest go on, and the exit code is 3. A file given
to --output appears only when it is complete.`,
		Example: `  echo 'A cat sat on the mat.' | ortlane embed Xenova/all-MiniLM-L6-v2
  ortlane embed Xenova/all-MiniLM-L6-v2 -i sentences.txt -o vectors.npy
  ortlane embed Xenova/all-MiniLM-L6-v2 -i articles.csv --columns title,body --keep id -o vectors.parquet
  ortlane embed ./e5-small-v2 -i questions.jsonl --prompt 'query: ' --precision int8 -o vectors.jsonl`,
		Args: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 {
				return errors.New("name a model: a folder, or a Hugging Face name such as Xenova/all-MiniLM-L6-v2")
			}
			return oneModel(cmd, args)
		},
		RunE: func(cmd *cobra.Command, args []string) error { return a.embed(cmd, args[0], &o) },
	}
	o.register(cmd.Flags())
	return cmd
}

func (a *app) embed(cmd *cobra.Command, source string, o *embedOptions) (err error) {
	inputs, err := o.settle()
	if err != nil {
		return usageError{err}
	}
	// The input comes first, so that a mistyped path costs no download.
	in, err := o.input.open(cmd.InOrStdin(), inputs, unbatched(o.outputs))
	if err != nil {
		return err
	}
	defer in.close()
	rt, err := a.openRuntime(cmd, o.model.cappedDevices()...)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, rt.Close()) }()
	status := newStatus(cmd.ErrOrStderr())
	o.config.Hub = hubOptions(cmd, status)
	embedder, err := o.load(cmd.Context(), rt, source, status)
	if err != nil {
		return err
	}
	stream := embedStream{embedder: embedder, options: o.call, inputs: inputs, outputs: o.outputs}
	sources := slices.Concat(in.stats, statAll(filesOfModel(source)), statAll([]string{a.library}))
	out, err := o.output.open(cmd.OutOrStdout(), answers{stream.specs(), in, status.note}, sources)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, out.close()) }()

	p := pump{answer: stream.answer, in: in, out: out, status: status}
	defer stream.report(status.note)
	return p.complete(cmd, "a text on each line")
}

// hubOptions shows downloads, and the warnings that say why one is slow.
func hubOptions(cmd *cobra.Command, status status) hub.Options {
	return hub.Options{
		Logger: slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), nil)),
		Progress: func(file string, done, total int64) {
			status.Show(func() string {
				return fmt.Sprintf("%s: %s of %s", printable(file), humanize.Bytes(uint64(done)), humanize.Bytes(uint64(total)))
			})
			if done == total {
				status.Clear()
			}
		},
	}
}

// load loads the model, checks the options against it, and says what is assumed. Closing rt frees it.
func (o *embedOptions) load(ctx context.Context, rt *runtime.Runtime, source string, status status) (*text.Embedder, error) {
	o.config.Model = o.model.config
	embedder, err := text.NewEmbedder(ctx, rt, source, o.config)
	status.Clear()
	if err != nil {
		return nil, errors.New(inEmbedTerms(err.Error()))
	}
	if _, err := embedder.EmbedWith(ctx, o.call); err != nil {
		return nil, usageError{err}
	}
	info := embedder.Info()
	for _, assumption := range info.Assumptions {
		status.note(source + ": " + inEmbedTerms(assumption))
	}
	if name := o.call.PromptName; name != "" && info.Prompts[name] == "" {
		status.note(fmt.Sprintf("the model's files have no %s prompt, so none is added; if its page asks for one, give that with --prompt", name))
	}
	return embedder, nil
}

// filesOfModel returns the settings and weights in a source that is a folder.
func filesOfModel(source string) (paths []string) {
	for _, pattern := range []string{"*.json", "*/*.json", "*.onnx*", "*/*.onnx*"} {
		names, _ := fs.Glob(os.DirFS(source), pattern) // the patterns are valid
		for _, name := range names {
			paths = append(paths, filepath.Join(source, name))
		}
	}
	return paths
}
