package ortlib

import (
	"archive/tar"
	"archive/zip"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
)

// archive is a downloaded .tgz or zip file, not yet verified.
type archive struct {
	path    string
	sha256  string
	members []member
}

// member is a file to take from an archive.
type member struct {
	path     string // below the archive's top folder
	name     string // to install it under; an archive's own names never reach the file system
	required bool
}

func (a archive) extract(ctx context.Context, dir string) error {
	walk := walkZip
	if strings.HasSuffix(a.path, ".tgz") {
		walk = walkTar
	}
	err := walk(a.path, func(name string, content io.Reader) error {
		_, below, _ := strings.Cut(strings.TrimPrefix(name, "./"), "/")
		for _, m := range a.members {
			if m.path == below {
				return writeSynced(filepath.Join(dir, m.name), content)
			}
		}
		return ctx.Err()
	})
	if err != nil {
		return fmt.Errorf("unpacking %s: %w", filepath.Base(a.path), err)
	}
	for _, m := range a.members {
		if m.required && !exists(filepath.Join(dir, m.name)) {
			return fmt.Errorf("%s holds no %s", filepath.Base(a.path), m.path)
		}
	}
	return nil
}

func walkZip(path string, visit func(name string, content io.Reader) error) error {
	reader, err := zip.OpenReader(path)
	if err != nil {
		return err
	}
	defer reader.Close()
	for _, file := range reader.File {
		if !file.Mode().IsRegular() {
			continue
		}
		content, err := file.Open()
		if err != nil {
			return err
		}
		if err := errors.Join(visit(file.Name, content), content.Close()); err != nil {
			return err
		}
	}
	return nil
}

func walkTar(path string, visit func(name string, content io.Reader) error) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	unzipped, err := gzip.NewReader(file)
	if err != nil {
		return err
	}
	for reader := tar.NewReader(unzipped); ; {
		header, err := reader.Next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err == nil && header.Typeflag == tar.TypeReg {
			err = visit(header.Name, reader)
		}
		if err != nil {
			return err
		}
	}
}

// writeSynced reaches the disk before it returns: a library cut short by a power failure
// would crash every program that loads it.
func writeSynced(path string, content io.Reader) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o755)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, content)
	return errors.Join(err, file.Sync(), file.Close())
}
