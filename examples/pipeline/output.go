package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/ortlane/ortlane/x/atomicfile"
)

// record is a text and its embedding, as -out saves it.
type record struct {
	Text      string    `json:"text"`
	Embedding []float32 `json:"embedding"`
}

// output writes JSON Lines. A file is written under another name until it is whole.
type output struct {
	encoder    *json.Encoder // nil writes nothing
	isStandard bool
	file       *atomicfile.File // nil for standard output
}

func createOutput(path string, in *os.File, stdout io.Writer) (*output, error) {
	if path == "" {
		return &output{}, nil
	}
	existing, _ := os.Stat(path) // nil if there is none; other trouble shows when it is created
	if path == "-" {
		existing = describe(stdout)
	}
	switch {
	case existing != nil && existing.Mode().IsRegular() && os.SameFile(existing, describe(in)):
		return nil, fmt.Errorf("-out %s is the input file: choose another name", path)
	case path == "-" || os.SameFile(existing, describe(stdout)):
		return &output{encoder: newEncoder(stdout), isStandard: true}, nil
	}
	file, err := atomicfile.Create(path)
	if err != nil {
		return nil, fmt.Errorf("cannot write %s: %w", path, cmp.Or(errors.Unwrap(err), err))
	}
	return &output{encoder: newEncoder(file), file: file}, nil
}

// describe returns nil unless stream is an open file.
func describe(stream io.Writer) os.FileInfo {
	file, _ := stream.(*os.File)
	info, _ := file.Stat()
	return info
}

func newEncoder(w io.Writer) *json.Encoder {
	encoder := json.NewEncoder(w)
	encoder.SetEscapeHTML(false)
	return encoder
}

func (o *output) write(r record) error {
	if o.encoder == nil {
		return nil
	}
	return o.encoder.Encode(r)
}

// commit gives the file its name.
func (o *output) commit(ctx context.Context) error {
	if o.file == nil {
		return nil
	}
	return o.file.Commit(ctx)
}

// discard removes what was not committed.
func (o *output) discard() {
	if o.file != nil {
		_ = o.file.Discard() // there is already an error to report
	}
}
