// Package ortlib finds the ONNX Runtime shared library, and fetches Microsoft's build of it on request.
package ortlib

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
)

// Version is the release of ONNX Runtime that [Fetch] installs.
const Version = "1.31.1"

// The environment variables that this package reads.
const (
	LibraryVariable = "ORTLANE_LIBRARY"
	CacheVariable   = "ORTLANE_CACHE"
)

// ErrNotFound means that no library could be opened.
var ErrNotFound = errors.New("no usable ONNX Runtime library")

// Options says where to look for the library.
type Options struct {
	Library  string       // the library, or a folder that holds it; "" searches
	Download bool         // fetch [Version] if the search finds nothing; otherwise the network is never used
	GPU      bool         // search for, and fetch, only a build with the CUDA provider
	Logger   *slog.Logger // nil means slog.Default()
}

func (o Options) logger() *slog.Logger { return cmp.Or(o.Logger, slog.Default()) }

// Load returns the first library that open accepts. open should refuse one that is too old or
// is not ONNX Runtime, with an error that says what it found.
//
// If Options.Library or else ORTLANE_LIBRARY is set, nothing else is tried. Otherwise Load
// tries the cache, then the system's folders, and then downloads to the cache if it may.
func Load[L any](ctx context.Context, opts Options, open func(path string) (L, error)) (L, error) {
	return load(ctx, opts, hostFetcher(opts), systemFolders(), open)
}

func load[L any](ctx context.Context, opts Options, f fetcher, system []string, open func(string) (L, error)) (L, error) {
	var none L
	if err := ctx.Err(); err != nil {
		return none, err
	}
	if choice := cmp.Or(opts.Library, os.Getenv(LibraryVariable)); choice != "" {
		lib, err := openChoice(choice, open)
		if err != nil {
			source := LibraryVariable
			if opts.Library != "" {
				source = "the Library setting"
			}
			return none, fmt.Errorf("%w at %s, which %s names: %w\nName the shared library of ONNX Runtime 1.23 or later for %s, or clear %s to search for one",
				ErrNotFound, choice, source, err, f.build.platform, source)
		}
		return lib, nil
	}

	s := search[L]{open: open, logger: opts.logger()}
	cache, cacheErr := CacheDir()
	if cacheErr != nil {
		s.note(cacheErr)
	} else if lib, ok := s.cache(cache, f.build); ok {
		return lib, nil
	}
	if lib, ok := s.system(system, opts.GPU); ok {
		return lib, nil
	}

	cure := "Set " + LibraryVariable + " to the shared library of ONNX Runtime 1.23 or later"
	if opts.GPU {
		cure += " with the CUDA provider"
	}
	switch {
	case !opts.Download:
		cure += ", or set Download in the runtime's Config to fetch version " + Version
	case cacheErr == nil:
		path, err := f.fetch(ctx, cache)
		if ctx.Err() != nil {
			return none, fmt.Errorf("fetching ONNX Runtime: %w", ctx.Err())
		}
		if err != nil {
			s.note(err)
		} else if lib, ok := s.try(path); ok {
			return lib, nil
		} else {
			cure += ", or, if the cached copy is damaged, delete " + filepath.Dir(path) + " to fetch it again"
		}
	}
	return none, fmt.Errorf("%w. Tried:\n%w\n%s", ErrNotFound, errors.Join(s.failures...), cure)
}

// openChoice opens a library that the user named: a file, a folder, or a name for the system's loader.
func openChoice[L any](choice string, open func(string) (L, error)) (L, error) {
	var none L
	info, err := os.Stat(choice)
	if err != nil {
		if !strings.ContainsAny(choice, `/\`) {
			return open(choice)
		}
		return none, err
	}
	// A loader would search its own folders for a relative name.
	path, err := filepath.Abs(choice)
	if err != nil {
		return none, err
	}
	if info.IsDir() {
		found := append(librariesIn(path), librariesIn(filepath.Join(path, "lib"))...)
		if len(found) == 0 {
			return none, fmt.Errorf("the folder holds no %s", libraryPatterns[0])
		}
		path = found[0]
	}
	return open(path)
}

// CacheDir returns the folder that [Load] downloads to. It need not exist yet.
func CacheDir() (string, error) {
	if dir := os.Getenv(CacheVariable); dir != "" {
		return filepath.Abs(dir)
	}
	dir, err := os.UserCacheDir()
	if err != nil {
		return "", fmt.Errorf("there is no cache folder (%w): set %s to one", err, CacheVariable)
	}
	return filepath.Join(dir, "ortlane"), nil
}
