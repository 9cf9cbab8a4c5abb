package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/ortlane/ortlane/cmd/ortlane/internal/format"
	"github.com/ortlane/ortlane/cmd/ortlane/internal/format/jsonl"
	"github.com/ortlane/ortlane/cmd/ortlane/internal/format/npy"
	"github.com/ortlane/ortlane/runtime/tensor"
	"github.com/ortlane/ortlane/x/atomicfile"
)

// outputFlags say where answers go.
type outputFlags struct {
	args   []string
	format fileFormat
}

func (f *outputFlags) register(flags *pflag.FlagSet) {
	flags.StringArrayVarP(&f.args, "output", "o", nil, "`file` for the answers, or NAME=FILE.npy for each output wanted (default: standard output)")
	flags.Var(choice(&f.format, []string{"jsonl", "npy"}, formatJSONL, formatNPY), "output-format", "(default: npy for a .npy file, else jsonl)")
}

// output is the open files of answers.
type output struct {
	format  fileFormat
	writers []format.Writer
	arrays  []*npy.Writer
	files   []*atomicfile.File
}

// open starts the files. None may be one of sources, the files that the run reads.
func (f *outputFlags) open(stdout io.Writer, outputs []tensor.Spec, batchAxes map[string]int, sources []os.FileInfo) (*output, error) {
	files, err := parseFiles("output", f.args, outputs)
	if err != nil {
		return nil, err
	}
	out := &output{format: cmp.Or(f.format, formatOf(files[0].path), formatJSONL)}
	switch {
	case slices.ContainsFunc(files, func(f namedFile) bool { return strings.EqualFold(filepath.Ext(f.path), ".npz") }):
		return nil, usageError{errors.New("answers are not written as .npz; give --output NAME=FILE.npy for each output wanted")}
	case files[0].spec != nil && f.format == formatJSONL:
		return nil, usageError{errors.New("--output NAME=FILE is for .npy files only; choose outputs with --outputs")}
	case files[0].spec != nil:
		out.format = formatNPY
	case out.format == formatCSV:
		return nil, usageError{fmt.Errorf("--output %s: answers are written as JSON Lines or .npy, not as CSV", files[0].path)}
	case out.format == formatNPY && len(outputs) != 1:
		return nil, usageError{fmt.Errorf("a .npy file holds one array, and the outputs are %s; give --output NAME=FILE.npy for each one wanted", format.Names(outputs))}
	case out.format == formatNPY:
		files[0].spec = &outputs[0]
	}
	for _, file := range files {
		err := checkNotSource(file.path, stdout, sources)
		if err == nil {
			err = out.add(file, stdout, format.Schema{BatchAxes: batchAxes})
		}
		if err != nil {
			return nil, errors.Join(err, out.close())
		}
	}
	return out, nil
}

func checkNotSource(path string, stdout io.Writer, sources []os.FileInfo) error {
	info := statOf(stdout)
	if path != standardStream {
		info, _ = os.Stat(path) // a file that is not there is no source
	} else {
		path = "standard output"
	}
	if info != nil && slices.ContainsFunc(sources, func(source os.FileInfo) bool { return os.SameFile(source, info) }) {
		return usageError{fmt.Errorf("%s is also the input or the model; write to another file", path)}
	}
	return nil
}

func (o *output) add(file namedFile, stream io.Writer, schema format.Schema) error {
	var rewrite io.WriterAt
	// /dev/stdout must not be replaced when it leads to a file.
	if file.path != standardStream && file.path != "/dev/stdout" {
		created, err := atomicfile.Create(file.path)
		if err != nil {
			return err
		}
		o.files, stream = append(o.files, created), created.File
		if !created.Direct() {
			rewrite = created
		}
	}
	if o.format == formatJSONL {
		o.writers = append(o.writers, jsonl.NewWriter(stream))
		return nil
	}
	if isTerminal(stream) {
		return usageError{errors.New(".npy is not for a terminal; give --output FILE.npy")}
	}
	spec := *file.spec
	w, err := npy.NewWriter(stream, rewrite, spec, schema.RowAxis(spec) == 0 || spec.AnyRank)
	if err != nil {
		return usageError{err}
	}
	o.writers, o.arrays = append(o.writers, w), append(o.arrays, w)
	return nil
}

func (o *output) write(record format.Record) error {
	return o.all(func(w format.Writer) error { return w.Write(record) })
}

func (o *output) flush() error { return o.all(format.Writer.Flush) }

func (o *output) all(do func(format.Writer) error) error {
	for _, w := range o.writers {
		if err := do(w); err != nil {
			return err
		}
	}
	return nil
}

// commit completes the files and gives them their names. Ctrl+C also ends the program that
// feeds this one, so the input may have ended early although all of it was read.
func (o *output) commit(ctx context.Context) error {
	if err := o.all(format.Writer.Finish); err != nil {
		return err
	}
	for _, file := range o.files {
		if err := file.Commit(ctx); err != nil {
			return err
		}
	}
	return nil
}

// close removes whatever was not committed.
func (o *output) close() (err error) {
	for _, w := range o.arrays {
		err = errors.Join(err, w.Close())
	}
	for _, file := range o.files {
		err = errors.Join(err, file.Discard())
	}
	return err
}
