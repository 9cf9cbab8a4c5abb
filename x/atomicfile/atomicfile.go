// Package atomicfile writes a file that appears under its name whole or not at all.
//
// It is public so that the command and the examples can share it. It is outside ortlane's API, and may change.
package atomicfile

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
)

// File is a hidden file beside its destination, until Commit. If the destination is a device or
// a pipe, which cannot be replaced, it is the destination itself.
type File struct {
	*os.File
	destination string // "" if written directly
	ended       bool
}

// Create starts a file. It follows a symbolic link, and keeps the permissions of a file that it replaces.
func Create(path string) (*File, error) {
	old, err := os.Stat(path)
	if errors.Is(err, fs.ErrNotExist) {
		return createBeside(path, 0o666)
	}
	if err != nil {
		return nil, err
	}
	// Opening also refuses a folder, and a read-only file that a rename would replace.
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return nil, err
	}
	if !old.Mode().IsRegular() {
		return &File{File: file}, nil
	}
	_ = file.Close() // nothing was written
	if path, err = filepath.EvalSymlinks(path); err != nil {
		return nil, err
	}
	return Replace(path, old.Mode().Perm())
}

// Replace starts a file with the given permissions, which takes the place of whatever is at path.
func Replace(path string, mode fs.FileMode) (*File, error) {
	f, err := createBeside(path, mode)
	if err == nil {
		_ = f.Chmod(mode) // undoes the umask; some file systems have no modes
	}
	return f, err
}

func createBeside(path string, mode fs.FileMode) (*File, error) {
	name := filepath.Join(filepath.Dir(path), fmt.Sprintf(".%.40s.%.8s.partial", filepath.Base(path), rand.Text()))
	file, err := os.OpenFile(name, os.O_RDWR|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return nil, &fs.PathError{Op: "create", Path: path, Err: errors.Unwrap(err)}
	}
	return &File{File: file, destination: path}, nil
}

// Direct reports whether writes go straight to a device or a pipe.
func (f *File) Direct() bool { return f.destination == "" }

// Commit puts the file in its place, unless ctx has ended by the time that it is on the disk.
func (f *File) Commit(ctx context.Context) error {
	if f.Direct() {
		f.ended = true
		return f.Close()
	}
	if err := errors.Join(f.Sync(), f.Close(), ctx.Err()); err != nil {
		return err
	}
	err := os.Rename(f.Name(), f.destination)
	f.ended = err == nil
	return err
}

// Discard removes the file, unless it was committed.
func (f *File) Discard() error {
	if f.ended {
		return nil
	}
	f.ended = true
	_ = f.Close() // its content is not wanted
	if f.Direct() {
		return nil
	}
	return os.Remove(f.Name())
}
