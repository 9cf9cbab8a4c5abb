package ortlib

import (
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// search opens candidates, each at most once, and remembers why they failed.
type search[L any] struct {
	open     func(path string) (L, error)
	logger   *slog.Logger
	tried    []string
	failures []error
}

func (s *search[L]) note(err error) { s.failures = append(s.failures, fmt.Errorf("  %w", err)) }

func (s *search[L]) try(path string) (lib L, ok bool) {
	// One file often has several names, as in libonnxruntime.so and libonnxruntime.so.1.
	file := path
	if target, err := filepath.EvalSymlinks(path); err == nil && filepath.IsAbs(path) {
		file = target
	}
	if slices.Contains(s.tried, file) {
		return lib, false
	}
	s.tried = append(s.tried, file)
	lib, err := s.open(path)
	if err != nil {
		s.note(fmt.Errorf("%s: %w", path, err))
		return lib, false
	}
	s.logger.Debug("found ONNX Runtime", "path", path)
	return lib, true
}

func (s *search[L]) cache(dir string, wanted build) (lib L, ok bool) {
	if path := wanted.pathIn(dir); !exists(path) {
		s.note(fmt.Errorf("%s: not there", path))
	} else if lib, ok := s.try(path); ok {
		return lib, true
	}
	// The GPU build runs on the CPU too, which saves a second download.
	if path := (build{wanted.platform, true}).pathIn(dir); exists(path) {
		return s.try(path)
	}
	return lib, false
}

func (s *search[L]) system(folders []string, gpu bool) (lib L, ok bool) {
	var empty []string
	for _, dir := range folders {
		if dir == loaderFolders {
			// Where the loader finds a library is unknown, and so is whether a CUDA provider is beside it.
			if !gpu {
				lib, ok = s.try(libraryPatterns[0])
				if ok {
					return lib, true
				}
			}
			continue
		}
		found := librariesIn(dir)
		switch {
		case len(found) == 0:
			empty = append(empty, dir)
		case gpu && !exists(filepath.Join(dir, host.provider("cuda"))):
			s.note(fmt.Errorf("%s: built for the CPU only, as no %s is beside it", found[0], host.provider("cuda")))
		default:
			for _, path := range found {
				lib, ok = s.try(path)
				if ok {
					return lib, true
				}
			}
		}
	}
	if len(empty) > 0 {
		s.note(fmt.Errorf("%s: not in %s", libraryPatterns[0], strings.Join(empty, ", ")))
	}
	return lib, false
}

// loaderFolders stands in a list of folders for those that only the system's loader knows.
const loaderFolders = ""

// systemFolders lists the program's own folder and the places where libraries are installed.
func systemFolders() []string {
	var listed []string
	if program, err := os.Executable(); err == nil {
		listed = append(listed, filepath.Dir(program))
	}
	// A relative entry would load code from wherever the program happens to be started.
	listed = append(listed, slices.DeleteFunc(filepath.SplitList(os.Getenv(searchVariable)), func(dir string) bool { return !filepath.IsAbs(dir) })...)
	var folders []string
	for _, dir := range append(listed, standardFolders...) {
		if !slices.Contains(folders, dir) {
			folders = append(folders, dir)
		}
	}
	return folders
}

// librariesIn lists the files in dir that are named like the library, in the order of libraryPatterns.
func librariesIn(dir string) []string {
	entries, _ := os.ReadDir(dir) // a folder that cannot be read offers nothing
	var found []string
	for _, pattern := range libraryPatterns {
		for _, entry := range slices.Backward(entries) { // later versions first
			if matched, _ := filepath.Match(pattern, entry.Name()); matched {
				found = append(found, filepath.Join(dir, entry.Name()))
			}
		}
	}
	return found
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
