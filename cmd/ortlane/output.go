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
	"github.com/ortlane/ortlane/cmd/ortlane/internal/format/columnar"
	"github.com/ortlane/ortlane/cmd/ortlane/internal/format/jsonl"
	"github.com/ortlane/ortlane/cmd/ortlane/internal/format/npy"
	"github.com/ortlane/ortlane/cmd/ortlane/internal/format/sheet"
	"github.com/ortlane/ortlane/cmd/ortlane/internal/format/table"
	"github.com/ortlane/ortlane/runtime/tensor"
	"github.com/ortlane/ortlane/x/atomicfile"
)

// outputFlags say where answers go.
type outputFlags struct {
	args     []string
	format   fileFormat
	verbatim bool
}

func (f *outputFlags) register(flags *pflag.FlagSet) {
	flags.StringArrayVarP(&f.args, "output", "o", nil, "`file` for the answers, or NAME=FILE.npy for each output wanted (default: standard output)")
	flags.Var(formatChoice(&f.format), "output-format", "(default: by the file's extension; jsonl without one)")
	flags.BoolVar(&f.verbatim, "verbatim", false, "CSV: write text exactly, even if a spreadsheet would run it as a formula, and no byte-order mark")
}

// output is the open files of answers.
type output struct {
	format   fileFormat
	replaces string // a file with content that a commit would replace
	writers  []format.Writer
	arrays   []*npy.Writer
	files    []*atomicfile.File
}

// answers is what an output is to hold.
type answers struct {
	outputs []tensor.Spec
	in      *input // which has the kept fields
	note    func(string)
}

// open starts the files. None may be one of sources, the files that the run reads.
func (f *outputFlags) open(stdout io.Writer, a answers, sources []os.FileInfo) (*output, error) {
	outputs := a.outputs
	files, err := parseFiles("output", f.args, outputs)
	if err != nil {
		return nil, err
	}
	out := &output{format: cmp.Or(f.format, formatOf(files[0].path), formatJSONL)}
	unknown := slices.IndexFunc(files, func(f namedFile) bool { return filepath.Ext(f.path) != "" && formatOf(f.path) == "" })
	switch {
	case slices.ContainsFunc(files, func(f namedFile) bool { return strings.EqualFold(filepath.Ext(f.path), ".npz") }):
		return nil, usageError{errors.New("answers are not written as .npz; give --output NAME=FILE.npy for each output wanted")}
	case unknown >= 0 && f.format == "":
		path := files[unknown].path
		return nil, usageError{fmt.Errorf("--output %s: answers are not written as %s; name a .jsonl, .csv, .tsv, .parquet or .npy file, or give --output-format", path, filepath.Ext(path))}
	case f.verbatim && out.format != formatCSV:
		return nil, usageError{errors.New("--verbatim is for CSV output")}
	case files[0].spec != nil && f.format != "" && f.format != formatNPY:
		return nil, usageError{errors.New("--output NAME=FILE is for .npy files only; choose outputs with --outputs")}
	case files[0].spec != nil:
		out.format = formatNPY
	case out.format == formatNPY && len(outputs) != 1:
		return nil, usageError{fmt.Errorf("a .npy file holds one array, and the outputs are %s; give --output NAME=FILE.npy for each one wanted", format.Names(outputs))}
	case out.format == formatNPY:
		files[0].spec = &outputs[0]
	}
	if err := checkKeep(a.in.flags.schema.Keep, outputs, out.format); err != nil {
		return nil, usageError{err}
	}
	for _, file := range files {
		err := checkNotSource(file.path, stdout, sources)
		if err == nil {
			err = out.add(file, stdout, a, f.verbatim)
		}
		if err != nil {
			return nil, errors.Join(err, out.close())
		}
	}
	return out, nil
}

// statAll describes those of paths that exist.
func statAll(paths []string) (infos []os.FileInfo) {
	for _, path := range paths {
		if info, err := os.Stat(path); err == nil {
			infos = append(infos, info)
		}
	}
	return infos
}

func checkNotSource(path string, stdout io.Writer, sources []os.FileInfo) error {
	info := statOf(stdout)
	if path != standardStream {
		info, _ = os.Stat(path) // a file that is not there is no source
	} else {
		path = "standard output"
	}
	if info != nil && slices.ContainsFunc(sources, func(source os.FileInfo) bool { return os.SameFile(source, info) }) {
		return usageError{fmt.Errorf("%s is also the input or the model, or a file that the model needs; write to another file", path)}
	}
	return nil
}

func (o *output) add(file namedFile, stream io.Writer, a answers, verbatim bool) error {
	var rewrite io.WriterAt
	// /dev/stdout must not be replaced when it leads to a file.
	if file.path != standardStream && file.path != "/dev/stdout" {
		if old, err := os.Stat(file.path); err == nil && old.Mode().IsRegular() && old.Size() > 0 {
			o.replaces = file.path
		}
		created, err := atomicfile.Create(file.path)
		if err != nil {
			return err
		}
		o.files, stream = append(o.files, created), created.File
		if !created.Direct() {
			rewrite = created
		}
	}
	if isTerminal(stream) && (o.format == formatNPY || o.format == formatParquet) {
		return usageError{fmt.Errorf(".%s is not for a terminal; give --output FILE.%[1]s", o.format)}
	}
	schema := a.in.flags.schema
	layout := table.NewLayout(a.outputs, schema.BatchAxes)
	var w format.Writer
	var err error
	switch o.format {
	case formatCSV:
		options := sheet.WriterOptions{Verbatim: verbatim, Mark: rewrite != nil, Note: a.note}
		if extension := strings.ToLower(filepath.Ext(file.path)); extension == ".tsv" || extension == ".tab" {
			options.Delimiter = '\t'
		}
		w, err = sheet.NewWriter(stream, schema.Keep, layout, options)
	case formatParquet:
		w, err = columnar.NewWriter(stream, schema.Keep, a.in.parquet, layout)
	case formatNPY:
		var array *npy.Writer
		if array, err = npy.NewWriter(stream, rewrite, *file.spec, schema.RowAxis(*file.spec) == 0 || file.spec.AnyRank); err == nil {
			w, o.arrays = array, append(o.arrays, array)
		}
	default:
		w = jsonl.NewWriter(stream)
	}
	if err != nil {
		return usageError{err}
	}
	o.writers = append(o.writers, w)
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

func checkKeep(keep []string, outputs []tensor.Spec, output fileFormat) error {
	for i, name := range keep {
		switch {
		case output == formatNPY:
			return errors.New("--keep is not for .npy output; write another format, or have run pass over fields with --ignore")
		case slices.Contains(keep[:i], name):
			return fmt.Errorf("--keep names %q twice", name)
		case name == "line" || name == "error" || slices.ContainsFunc(outputs, func(s tensor.Spec) bool { return s.Name == name }):
			return fmt.Errorf("--keep %s: answers have a field of that name already; rename it in the input", name)
		}
	}
	return nil
}
