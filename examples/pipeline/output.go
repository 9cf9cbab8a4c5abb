package main

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
)

// output writes JSON Lines. A file is written under another name until it is whole.
type output struct {
	encoder    *json.Encoder // nil writes nothing
	isStandard bool
	file       *os.File
	finalPath  string // "" if file is written in place
}

func createOutput(path string, in *os.File, stdout io.Writer) (*output, error) {
	if path == "" {
		return &output{}, nil
	}
	existing, _ := os.Stat(path) // nil if there is none; other trouble shows when it is created
	if path == "-" {
		existing = describe(stdout)
	}
	regular := existing != nil && existing.Mode().IsRegular()
	switch {
	case regular && os.SameFile(existing, describe(in)):
		return nil, fmt.Errorf("-out %s is the input file: choose another name", path)
	case path == "-" || os.SameFile(existing, describe(stdout)):
		return &output{encoder: newEncoder(stdout), isStandard: true}, nil
	case existing != nil && !regular: // a pipe or a device, which must not be replaced
		file, err := os.OpenFile(path, os.O_WRONLY, 0)
		return &output{encoder: newEncoder(file), file: file}, err
	}
	mode := os.FileMode(0o666)
	if target, err := filepath.EvalSymlinks(path); err == nil && regular {
		path, mode = target, existing.Mode().Perm()
	}
	file, err := os.OpenFile(path+"."+rand.Text()[:6]+".partial", os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return nil, fmt.Errorf("cannot write %s: %w", path, errors.Unwrap(err))
	}
	return &output{encoder: newEncoder(file), file: file, finalPath: path}, nil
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
func (o *output) commit() error {
	if o.finalPath == "" {
		return nil
	}
	if err := errors.Join(o.file.Sync(), o.file.Close()); err != nil {
		return err
	}
	return os.Rename(o.file.Name(), o.finalPath)
}

// discard removes what was not committed.
func (o *output) discard() {
	if o.file != nil {
		o.file.Close()
	}
	if o.finalPath != "" {
		os.Remove(o.file.Name())
	}
}
