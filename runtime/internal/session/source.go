package session

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"

	"github.com/ortlane/ortlane/runtime/weightcache"
)

// Source says where a model is: at Path in FS, else at Path on disk, else in Bytes.
type Source struct {
	Path  string
	Bytes []byte // may be changed once Open has returned
	FS    fs.FS
	Dir   string // the folder on disk of the external data of a model in Bytes
	// CustomOpLibraries are those that a model in ORT's own format needs, to be read.
	CustomOpLibraries []string

	checked bool // the graph has its guards already
}

// String names the model in messages.
func (s Source) String() string {
	if s.Path != "" {
		return s.Path
	}
	return fmt.Sprintf("the model given as %d bytes", len(s.Bytes))
}

// openModel takes a snapshot of the model's own file.
func (s Source) openModel(ctx context.Context) (*weightcache.File, error) {
	switch {
	case s.FS != nil:
		return copyFromFS(ctx, s.FS, s.Path)
	case s.Path != "":
		return weightcache.Snapshot(ctx, s.Path)
	case s.Bytes == nil:
		return nil, errors.New("no model was given: the path is empty and there are no bytes")
	}
	return weightcache.Copy(ctx, s.String(), bytes.NewReader(s.Bytes), int64(len(s.Bytes)))
}

// openExternal maps the file of external data at a location that the model gives.
func (s Source) openExternal(ctx context.Context, location string, w WeightOptions) (*weightcache.File, error) {
	if err := checkLocation(location); err != nil {
		return nil, err
	}
	var (
		dir folder
		err error
	)
	switch {
	case s.FS != nil:
		return copyFromFS(ctx, s.FS, path.Join(path.Dir(s.Path), location))
	case s.Path != "":
		dir, err = folderOf(s.Path)
	case s.Dir != "":
		dir, err = folderAt(s.Dir)
	default:
		err = fmt.Errorf("its data is in the file %q; set ExternalDataDir to the folder that holds it", location)
	}
	if err != nil {
		return nil, err
	}
	name, err := dir.find(location)
	if err != nil {
		return nil, err
	}
	switch {
	case w.MapExternal:
		return weightcache.Map(ctx, name)
	case w.SnapshotExternal:
		return weightcache.Snapshot(ctx, name)
	}
	return weightcache.Open(ctx, name)
}

func copyFromFS(ctx context.Context, fsys fs.FS, name string) (*weightcache.File, error) {
	file, err := fsys.Open(name)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	if !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s is not a regular file", name)
	}
	if r, ok := file.(io.ReaderAt); ok {
		return weightcache.Copy(ctx, name, r, info.Size())
	}
	data, err := io.ReadAll(file)
	if err != nil {
		return nil, fmt.Errorf("reading %s: %w", name, err)
	}
	return weightcache.Copy(ctx, name, bytes.NewReader(data), int64(len(data)))
}
