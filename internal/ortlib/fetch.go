package ortlib

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"strings"

	"github.com/ortlane/ortlane/internal/download"
)

// Fetch installs Microsoft's build of [Version] in a subfolder of dir, unless it is there
// already, and returns the library's path. Of opts it reads GPU and Logger.
//
// The subfolder appears whole or not at all. Any number of processes may fetch at once: one
// downloads while the others wait.
func Fetch(ctx context.Context, dir string, opts Options) (string, error) {
	return hostFetcher(opts).fetch(ctx, dir)
}

// route is one way to get a build.
type route struct {
	name string
	// download writes an archive into the empty folder dir.
	download func(ctx context.Context, dir string) (archive, error)
}

type fetcher struct {
	build  build
	routes []route
	logger *slog.Logger
}

func hostFetcher(opts Options) fetcher {
	f := fetcher{build: build{host, opts.GPU}, logger: opts.logger()}
	if pub, ok := publications[f.build]; ok {
		f.routes = append(f.routes, pipRoute(f.build, pub))
		if pub.npmFolder != "" {
			f.routes = append(f.routes, npmRoute(f.build, pub))
		}
		f.routes = append(f.routes, releaseRoute(f.build, pub, releaseURL))
	}
	return f
}

func (f fetcher) fetch(ctx context.Context, dir string) (string, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return "", err
	}
	library := f.build.pathIn(dir)
	if exists(library) {
		return library, nil
	}
	if len(f.routes) == 0 {
		return "", fmt.Errorf("there is no build %s to download", f.build.folder())
	}
	folder := filepath.Dir(library)
	lock, err := download.Lock(ctx, folder+".lock", func() {
		f.logger.Info("waiting for another process to fetch ONNX Runtime", "lock", folder+".lock")
	})
	if err != nil {
		return "", cmp.Or(ctx.Err(), fmt.Errorf("cannot install ONNX Runtime in %s (%s names another cache folder): %w", filepath.Dir(folder), CacheVariable, err))
	}
	defer lock.Close()
	if exists(library) {
		return library, nil
	}

	// The lock makes a fixed name safe, and a fixed name lets us clear up after a killed process.
	scratch := folder + ".partial"
	defer os.RemoveAll(scratch)
	var failures []error
	for _, r := range f.routes {
		f.logger.Info("fetching ONNX Runtime", "version", Version, "gpu", f.build.gpu, "via", r.name, "to", folder)
		err := r.install(ctx, scratch, folder)
		if err == nil {
			return library, nil
		}
		if ctx.Err() != nil {
			return "", ctx.Err()
		}
		f.logger.Warn("could not fetch ONNX Runtime", "via", r.name, "error", err)
		failures = append(failures, fmt.Errorf("    %s: %w", r.name, err))
	}
	return "", fmt.Errorf("downloading ONNX Runtime %s:\n%w", Version, errors.Join(failures...))
}

func (r route) install(ctx context.Context, scratch, folder string) error {
	downloads, staged := filepath.Join(scratch, "download"), filepath.Join(scratch, "staged")
	if err := errors.Join(os.RemoveAll(scratch), os.MkdirAll(downloads, 0o755), os.MkdirAll(staged, 0o755)); err != nil {
		return err
	}
	a, err := r.download(ctx, downloads)
	if err != nil {
		return err
	}
	if err := a.verify(); err != nil {
		return err
	}
	if err := a.extract(ctx, staged); err != nil {
		return err
	}
	if err := os.RemoveAll(folder); err != nil { // it lacks its library
		return err
	}
	return os.Rename(staged, folder)
}

func (a archive) verify() error {
	file, err := os.Open(a.path)
	if err != nil {
		return err
	}
	defer file.Close()
	hash := sha256.New()
	if _, err := io.Copy(hash, file); err != nil {
		return err
	}
	if got := hex.EncodeToString(hash.Sum(nil)); !strings.EqualFold(got, a.sha256) {
		return fmt.Errorf("%s has SHA-256 %s, want %s: it is damaged or is not Microsoft's file", filepath.Base(a.path), got, a.sha256)
	}
	return nil
}
