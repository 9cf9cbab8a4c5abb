package repository

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strconv"
	"strings"
	"time"
)

const (
	settingsFile = "ortlane.json"
	tritonFile   = "config.pbtxt"
	modelFile    = "model.onnx"
)

type key struct {
	name   string
	number int
}

// files is what one look found of one version.
type files struct {
	key
	label      string // the number, as requests give it
	root       string // the folder of models, or the model's own file
	standalone bool   // root is a file

	stamp    string // changes whenever a file does; a look never finds ""
	modified time.Time
	bytes    int
	fault    error // such as a link that leaves the root
}

// listing is one look at all the paths. Requests only ever choose among its keys, so no name of
// theirs becomes a path.
type listing map[key]files

func list(paths []string) (listing, error) {
	all, roots := listing{}, map[string]string{}
	for _, root := range paths {
		found, err := listPath(root)
		if err != nil {
			return nil, err
		}
		for _, f := range found {
			if other, taken := roots[f.name]; taken && other != root {
				return nil, fmt.Errorf("both %s and %s hold a model named %q; rename one", other, root, f.name)
			}
			all[f.key], roots[f.name] = f, root
		}
	}
	return all, nil
}

func listPath(root string) ([]files, error) {
	info, err := os.Stat(root)
	if err != nil {
		return nil, fmt.Errorf("the models: %w", err)
	}
	if !info.IsDir() { // A file is not watched, so its stamp never changes.
		name := strings.TrimSuffix(filepath.Base(root), filepath.Ext(root))
		return []files{{key: key{name, 1}, label: "1", root: root, standalone: true, stamp: root, bytes: int(info.Size())}}, nil
	}
	// A Root follows no link out of the folder.
	folder, err := os.OpenRoot(root)
	if err != nil {
		return nil, fmt.Errorf("the models: %w", err)
	}
	defer folder.Close()
	models, err := fs.ReadDir(folder.FS(), ".")
	if err != nil {
		return nil, fmt.Errorf("the models in %s: %w", root, err)
	}
	var found []files
	for _, m := range models {
		if !strings.HasPrefix(m.Name(), ".") && (m.IsDir() || m.Type() == fs.ModeSymlink) {
			found = append(found, listModel(folder, m.Name())...)
		}
	}
	return found, nil
}

func listModel(folder *os.Root, name string) (found []files) {
	if info, err := folder.Stat(name); err == nil && !info.IsDir() {
		return nil
	}
	entries, err := fs.ReadDir(folder.FS(), name)
	if err != nil {
		// Version 0 is never a folder's, so it can carry the fault.
		return []files{{key: key{name, 0}, label: "0", root: folder.Name(), stamp: err.Error(), fault: err}}
	}
	for _, entry := range entries {
		number, err := strconv.Atoi(entry.Name())
		if err == nil && number > 0 && strconv.Itoa(number) == entry.Name() {
			found = append(found, listVersion(folder, key{name, number}))
		}
	}
	return found
}

// listVersion notes the size and time of a version's files, and of its model's settings.
func listVersion(folder *os.Root, k key) files {
	f := files{key: k, label: strconv.Itoa(k.number), root: folder.Name()}
	var stamp strings.Builder
	note := func(file string, info fs.FileInfo) {
		fmt.Fprintln(&stamp, file, info.Size(), info.ModTime().UnixNano(), info.Mode())
		f.bytes += int(info.Size())
		if info.ModTime().After(f.modified) {
			f.modified = info.ModTime()
		}
	}
	f.fault = walk(folder, path.Join(k.name, f.label), note)
	for _, file := range []string{settingsFile, tritonFile} {
		if err := walk(folder, path.Join(k.name, file), note); !errors.Is(err, fs.ErrNotExist) {
			f.fault = errors.Join(f.fault, err)
		}
	}
	fmt.Fprintln(&stamp, f.fault)
	f.stamp = stamp.String()
	return f
}

// walk visits the files at name. Unlike fs.WalkDir it follows links, and the root ends a loop of them with an error.
func walk(root *os.Root, name string, visit func(string, fs.FileInfo)) error {
	info, err := root.Stat(name)
	if err != nil {
		return err
	}
	if !info.IsDir() {
		visit(name, info)
		return nil
	}
	entries, err := fs.ReadDir(root.FS(), name)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if err := walk(root, path.Join(name, entry.Name()), visit); err != nil {
			return err
		}
	}
	return nil
}

// changed reports whether the files are no longer those that f describes.
func (f files) changed() bool {
	if f.standalone {
		return false
	}
	folder, err := os.OpenRoot(f.root)
	if err != nil {
		return true
	}
	defer folder.Close()
	return listVersion(folder, f.key).stamp != f.stamp
}
