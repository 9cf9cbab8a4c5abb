package main

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/pflag"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/htmlindex"

	"github.com/ortlane/ortlane/cmd/ortlane/internal/format"
	"github.com/ortlane/ortlane/cmd/ortlane/internal/format/columnar"
	"github.com/ortlane/ortlane/cmd/ortlane/internal/format/jsonl"
	"github.com/ortlane/ortlane/cmd/ortlane/internal/format/lines"
	"github.com/ortlane/ortlane/cmd/ortlane/internal/format/npy"
	"github.com/ortlane/ortlane/cmd/ortlane/internal/format/sheet"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// fileFormat is how requests or answers are stored. "" means that it is not known yet.
type fileFormat string

const (
	formatJSONL   fileFormat = "jsonl"
	formatCSV     fileFormat = "csv"
	formatNPY     fileFormat = "npy"
	formatParquet fileFormat = "parquet"
	formatText    fileFormat = "text" // only embed reads it
)

func formatChoice(target *fileFormat) *flagValue {
	return choice(target, []string{"jsonl", "csv", "parquet", "npy"}, formatJSONL, formatCSV, formatParquet, formatNPY)
}

// standardStream is the path of standard input or output.
const standardStream = "-"

func formatOf(path string) fileFormat {
	return map[string]fileFormat{
		".jsonl": formatJSONL, ".ndjson": formatJSONL, ".json": formatJSONL,
		".csv": formatCSV, ".tsv": formatCSV, ".tab": formatCSV, ".npy": formatNPY, ".npz": formatNPY,
		".parquet": formatParquet, ".parq": formatParquet, ".pq": formatParquet,
	}[strings.ToLower(filepath.Ext(path))]
}

func checkExists(path string) error {
	_, err := os.Stat(path)
	return err
}

// namedFile is the argument of --input or --output: a path, and the tensor it is for, if it says.
type namedFile struct {
	path string
	spec *tensor.Spec
}

// parseFiles reads one FILE, or any number of NAME=FILE.
func parseFiles(flag string, args []string, specs []tensor.Spec) ([]namedFile, error) {
	if len(args) == 0 {
		return []namedFile{{path: standardStream}}, nil
	}
	var files []namedFile
	for _, arg := range args {
		file := namedFile{path: arg}
		for i, spec := range specs {
			if path, ok := strings.CutPrefix(arg, spec.Name+"="); ok {
				file = namedFile{path, &specs[i]}
			}
		}
		// A path may have a = too, as in day=1/out.npy.
		name, _, hasName := strings.Cut(arg, "=")
		hasName = hasName && formatOf(arg) == formatNPY && checkExists(arg) != nil && !strings.ContainsAny(arg, `/\`)
		switch {
		case file.path == "":
			return nil, usageError{fmt.Errorf("--%s %q names no file", flag, arg)}
		case file.spec == nil && hasName:
			return nil, usageError{fmt.Errorf("--%s %s: the model has no %[1]s %[3]q, only %s", flag, arg, name, format.Names(specs))}
		case file.spec == nil && len(args) > 1:
			return nil, usageError{fmt.Errorf("--%s %s: with several files, each is NAME=FILE.npy, for one of %s", flag, arg, format.Names(specs))}
		case file.spec != nil && formatOf(file.path) != formatNPY && formatOf(file.path) != "":
			return nil, usageError{fmt.Errorf("--%s %s: NAME=FILE is for .npy files only", flag, arg)}
		case slices.ContainsFunc(files, func(f namedFile) bool {
			return f.spec == file.spec || samePath(f.path, file.path) && (flag == "output" || f.path == standardStream)
		}):
			return nil, usageError{fmt.Errorf("--%s %s: that name or file is given twice", flag, arg)}
		}
		files = append(files, file)
	}
	return files, nil
}

func samePath(a, b string) bool {
	absA, errA := filepath.Abs(a)
	absB, errB := filepath.Abs(b)
	return errA == nil && errB == nil && absA == absB
}

// inputFlags say where requests come from.
type inputFlags struct {
	args     []string
	format   fileFormat
	encoding encoding.Encoding
	schema   format.Schema
	sheet    sheet.Options
	lines    lines.Options
	whole    bool
}

func (f *inputFlags) register(flags *pflag.FlagSet, otherwise string) {
	flags.StringArrayVarP(&f.args, "input", "i", nil, "`file` of requests, or NAME=FILE.npy for each input (default: "+otherwise+")")
	flags.Var(formatChoice(&f.format), "input-format", "(default: by the file's extension, else jsonl)")
	flags.Var(&flagValue{kind: "name", set: func(text string) (err error) {
		if f.encoding, err = htmlindex.Get(text); err != nil {
			return errors.New("expected an encoding such as utf-8, windows-1252 or shift_jis")
		}
		return nil
	}}, "encoding", "of text without a byte-order mark, such as windows-1252 (default utf-8)")
	flags.StringSliceVar(&f.schema.Ignore, "ignore", nil, "`names` of fields or columns to pass over")
	flags.BoolVar(&f.schema.MissingAsNaN, "missing-as-nan", false, "read null, NA and empty cells as NaN")
	flags.StringSliceVar(&f.sheet.Columns, "columns", nil, "CSV and Parquet: `names` of the columns that make a row of the sole input, in its order")
	flags.Var(choice(&f.sheet.Header, []string{"auto", "yes", "no"}, sheet.HeaderAuto, sheet.HeaderPresent, sheet.HeaderAbsent), "header", "CSV: whether there is a header (default auto)")
	flags.Var(count(&f.sheet.SkipLines, 1<<20), "skip-lines", "CSV: lines above the table to pass over")
	flags.Var(choice(&f.sheet.Decimal, []string{"point", "comma"}, '.', ','), "decimal", "CSV: the decimal mark (default: as the numbers show)")
	flags.Var(&flagValue{kind: "character", set: func(text string) error {
		runes := []rune(strings.NewReplacer("tab", "\t", `\t`, "\t").Replace(text))
		if len(runes) != 1 || strings.ContainsAny(text, "\"\r\n\ufffd") {
			return errors.New("expected one character, or tab")
		}
		f.sheet.Delimiter = runes[0]
		return nil
	}}, "delimiter", "CSV: what separates cells (default: tab, semicolon, bar or comma, as found)")
	flags.BoolVar(&f.whole, "whole", false, ".npy: send all of the array as one request, not a row at a time")
}

// describeCSV reports whether a flag for tables was given.
func (f *inputFlags) describeCSV() bool {
	return f.sheet.Columns != nil || f.sheet.Header != sheet.HeaderAuto || f.sheet.Delimiter != 0 || f.sheet.Decimal != 0 || f.sheet.SkipLines != 0
}

// input is the open files of requests.
type input struct {
	flags   inputFlags
	sources []npy.Source
	stats   []os.FileInfo
	opened  []*os.File
	named   bool
	parquet *columnar.Reader // nil for another format
}

// open opens the files. It reads nothing yet but the index of a Parquet file.
func (f *inputFlags) open(stdin io.Reader, inputs []tensor.Spec, batchAxes map[string]int) (_ *input, err error) {
	files, err := parseFiles("input", f.args, inputs)
	if err != nil {
		return nil, err
	}
	in := &input{flags: *f, named: files[0].spec != nil}
	in.flags.schema.Inputs, in.flags.schema.BatchAxes = inputs, batchAxes
	in.flags.format = cmp.Or(f.format, formatOf(files[0].path))
	if in.flags.format == "" && f.describeCSV() {
		in.flags.format = formatCSV
	}
	for _, file := range files {
		source := npy.Source{Label: "standard input", Stream: stdin}
		if file.path != standardStream {
			if source.File, err = os.Open(file.path); err != nil {
				in.close()
				return nil, err
			}
			source.Label, source.Stream = file.path, source.File
			in.opened = append(in.opened, source.File)
		}
		if info := statOf(source.Stream); info != nil {
			in.stats = append(in.stats, info)
		}
		if file.spec != nil {
			source.Spec = *file.spec
		}
		in.sources = append(in.sources, source)
	}
	if in.flags.format == formatParquet && !in.named {
		if err := in.openParquet(); err != nil {
			in.close()
			return nil, err
		}
	}
	return in, nil
}

func (in *input) openParquet() (err error) {
	if err := in.flags.checkApplies(); err != nil {
		return usageError{err}
	}
	source := in.sources[0]
	file, ok := source.Stream.(io.ReaderAt)
	if !ok || len(in.stats) == 0 {
		return usageError{fmt.Errorf("%s is not a plain file, and Parquet is read from its end; give --input FILE.parquet", source.Label)}
	}
	if in.parquet, err = columnar.NewReader(file, in.stats[0].Size(), in.flags.schema, in.flags.sheet.Columns); err != nil {
		return fmt.Errorf("%s: %w", source.Label, err)
	}
	return nil
}

func (in *input) eachParquet(note func(string), yield func(format.Record) bool) error {
	defer in.parquet.Close()
	if caveat := in.parquet.Caveat(); caveat != "" {
		note(caveat)
	}
	if err := readAll(in.parquet, yield); err != nil {
		return fmt.Errorf("%s: %w", in.sources[0].Label, err)
	}
	return nil
}

// statOf describes a stream that is a regular file, and else returns nil.
func statOf[Stream any](stream Stream) os.FileInfo {
	if file, ok := any(stream).(*os.File); ok {
		if info, err := file.Stat(); err == nil && info.Mode().IsRegular() {
			return info
		}
	}
	return nil
}

func (in *input) close() {
	for _, file := range in.opened {
		_ = file.Close() // it was only read
	}
}

// each calls yield for every record, until that returns false. It may wait for standard input.
func (in *input) each(note func(string), yield func(format.Record) bool) (err error) {
	if in.parquet != nil {
		return in.eachParquet(note, yield)
	}
	first := bufio.NewReaderSize(in.sources[0].Stream, format.BufferSize)
	if _, err := first.Peek(1); err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	f := in.flags
	if in.named || f.format == "" && format.HasPrefix(first, npy.Magic) {
		f.format = formatNPY
	}
	if err := f.checkApplies(); err != nil {
		return usageError{err}
	}
	if f.format == formatNPY {
		reader, err := in.arrays(first)
		if err != nil {
			return err
		}
		return errors.Join(readAll(reader, yield), reader.Close())
	}
	text, err := format.Text(first, f.encoding)
	switch {
	case err != nil:
	case f.format == formatCSV:
		f.sheet.Note = note
		err = readAll(sheet.NewReader(text, f.schema, f.sheet), yield)
	case f.format == formatText:
		err = readAll(lines.NewReader(text, f.schema, f.lines), yield)
	default:
		err = readAll(jsonl.NewReader(text, f.schema), yield)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", in.sources[0].Label, err)
	}
	return nil
}

// checkApplies refuses flags that the format would ignore, and so leave the user misled.
func (f *inputFlags) checkApplies() error {
	_, hasSole := f.schema.Sole()
	switch {
	case f.sheet.Columns != nil && f.format != formatCSV && f.format != formatParquet:
		return errors.New("--columns is for CSV and Parquet input")
	case f.sheet.SkipLines != 0 && f.format != formatCSV:
		return errors.New("--skip-lines is for CSV input")
	case f.sheet.Columns != nil && !hasSole:
		return fmt.Errorf("--columns is for a model with one input; name the columns %s in the header", format.Names(f.schema.Required()))
	case f.whole && f.format != formatNPY:
		return errors.New("--whole is for .npy input")
	case f.format == formatNPY && len(f.schema.Keep)+len(f.schema.Ignore) > 0:
		return errors.New("--keep and --ignore are not for .npy input")
	}
	return nil
}

func (in *input) arrays(first io.Reader) (*npy.Reader, error) {
	schema, sources := in.flags.schema, slices.Clone(in.sources)
	for i := range sources[1:] {
		sources[i+1].Stream = bufio.NewReaderSize(sources[i+1].Stream, format.BufferSize)
	}
	sources[0].Stream = first
	if !in.named {
		sources[0].Spec, _ = schema.Sole() // without one, the check below fails
	}
	for _, spec := range schema.Required() {
		if !slices.ContainsFunc(sources, func(s npy.Source) bool { return s.Spec.Name == spec.Name }) {
			return nil, usageError{fmt.Errorf("there is no array for the input %q; give --input NAME=FILE.npy for each of %s", spec.Name, format.Names(schema.Required()))}
		}
	}
	return npy.NewReader(sources, schema, in.flags.whole)
}

func readAll(reader format.Reader, yield func(format.Record) bool) error {
	for {
		record, err := reader.Read()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil || !yield(record) {
			return err
		}
	}
}
