package session

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// checkLocation refuses the locations of external data that are wrong wherever
// the model lies, on every system alike.
func checkLocation(location string) error {
	switch {
	case location == "":
		return errors.New("the model does not say in which file its data is")
	case strings.ContainsRune(location, 0):
		return fmt.Errorf("its location %q contains a NUL", location)
	case location[0] == '/', location[0] == '\\', filepath.VolumeName(location) != "",
		len(location) > 2 && location[1] == ':' && (location[2] == '/' || location[2] == '\\'):
		return fmt.Errorf("its location %q is absolute; external data must be named relative to the model's folder", location)
	case !filepath.IsLocal(location):
		return fmt.Errorf("its location %q leaves the model's folder; keep external data in or below it", location)
	}
	return nil
}

// folder is where a model's external data is looked for.
type folder struct {
	// roots are real paths: of the folder in which the model was named and, if the
	// model is a symlink, of the folder in which it really is.
	roots []string
}

func folderAt(dir string) (folder, error) {
	root, err := realPath(dir)
	if err != nil {
		return folder{}, fmt.Errorf("the folder of its external data: %w", err)
	}
	return folder{[]string{root}}, nil
}

func folderOf(model string) (folder, error) {
	dir, _ := filepath.Split(model) // Dir would clean link/.. away, which the system does not.
	f, err := folderAt(dir)
	if err != nil {
		return folder{}, err
	}
	target, err := realPath(model)
	if err != nil {
		return folder{}, err
	}
	f.roots = slices.Compact(append(f.roots, filepath.Dir(target)))
	return f, nil
}

func realPath(path string) (string, error) {
	path, err := filepath.EvalSymlinks(path)
	if err != nil || filepath.IsAbs(path) {
		return path, err
	}
	// The working directory may itself be known by a name with a symlink in it.
	work, err := filepath.Abs(".")
	if err != nil {
		return "", err
	}
	work, err = filepath.EvalSymlinks(work)
	return filepath.Join(work, path), err
}

// find returns the real path of the file at a location that passed checkLocation.
func (f folder) find(location string) (string, error) {
	named := filepath.Join(f.roots[0], location)
	path, err := filepath.EvalSymlinks(named)
	if errors.Is(err, fs.ErrNotExist) {
		return "", fmt.Errorf("its data should be in %s: %w; copy that file along with the model", named, fs.ErrNotExist)
	}
	if err != nil {
		return "", fmt.Errorf("its data should be in %s: %w", named, err)
	}
	for _, root := range f.roots {
		if rel, err := filepath.Rel(root, path); err == nil && filepath.IsLocal(rel) || isBlobOfSameCache(root, path) {
			return path, nil
		}
	}
	return "", fmt.Errorf("its location %q is a link to %s, which leaves the model's folder; keep external data in or below it", location, path)
}

// Places in a Hugging Face cache, relative to its root.
var (
	cacheBlob   = regexp.MustCompile(`^(blobs/[0-9a-f]{2}|models--[^/]+/blobs)/[0-9a-f]{40,64}$`)
	cacheFolder = regexp.MustCompile(`^(blobs/[0-9a-f]{2}|models--[^/]+/(blobs|snapshots/.+))$`)
)

// isBlobOfSameCache reports whether file is a blob of the Hugging Face cache that dir is in. Both are real
// paths. A cache with a shared store keeps each file either there or with its repository, so a model and
// its data may lie far apart.
func isBlobOfSameCache(dir, file string) bool {
	cache := filepath.Dir(filepath.Dir(filepath.Dir(file)))
	isAt := func(place *regexp.Regexp, path string) bool {
		rel, err := filepath.Rel(cache, path)
		return err == nil && place.MatchString(filepath.ToSlash(rel))
	}
	_, err := os.Stat(filepath.Join(cache, "blobs", ".huggingface-shared-blobs"))
	return err == nil && isAt(cacheBlob, file) && isAt(cacheFolder, dir)
}
