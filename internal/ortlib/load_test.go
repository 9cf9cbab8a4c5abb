package ortlib

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// machine has a cache, two system folders and a release to download. Its libraries are text
// files, and opening one gives its text.
type machine struct {
	*release
	t      *testing.T
	cache  string
	system []string
}

func newMachine(t *testing.T, gpu bool) machine {
	b := build{linux.platform, gpu}
	m := machine{newRelease(t, b, "lib/"+b.library(), "lib/"+b.provider("shared"), "lib/"+b.provider("cuda")), t, t.TempDir(), []string{t.TempDir(), t.TempDir()}}
	t.Setenv(CacheVariable, m.cache)
	t.Setenv(LibraryVariable, "")
	return m
}

func (m machine) put(text string, path ...string) string {
	file := filepath.Join(path...)
	must(m.t, os.MkdirAll(filepath.Dir(file), 0o755))
	must(m.t, os.WriteFile(file, []byte(text), 0o644))
	return file
}

func (m machine) load(opts Options) (string, error) {
	opts.GPU, opts.Logger = m.build.gpu, quiet
	return load(m.t.Context(), opts, m.fetcher, m.system, func(path string) (string, error) {
		text, err := os.ReadFile(path)
		if strings.HasPrefix(string(text), "too old") {
			return "", errors.New(string(text))
		}
		return string(text), err
	})
}

func (m machine) expect(opts Options, want string) {
	m.t.Helper()
	if got, err := m.load(opts); got != want || err != nil {
		m.t.Errorf("got %q, %v; want %q", got, err, want)
	}
}

func TestLoadOrder(t *testing.T) {
	m := newMachine(t, false)
	opts := Options{Download: true}
	m.put("too old: 1.17", m.system[0], libraryPatterns[0])
	m.put("system", m.system[1], libraryPatterns[0])
	m.expect(opts, "system")
	m.put("cached GPU build", build{linux.platform, true}.pathIn(m.cache))
	m.expect(opts, "cached GPU build")
	m.put("cached", linux.pathIn(m.cache))
	m.expect(opts, "cached")
	t.Setenv(LibraryVariable, m.put("variable", t.TempDir(), "any name"))
	m.expect(opts, "variable")
	opts.Library = t.TempDir()
	m.put("folder", opts.Library, "lib", libraryPatterns[0])
	m.expect(opts, "folder")
	if m.downloads.Load() != 0 {
		t.Error("downloaded although a library was there")
	}
}

func TestLoadDoesNotOverruleAChoice(t *testing.T) {
	m := newMachine(t, false)
	m.put("cached", linux.pathIn(m.cache))
	old := m.put("too old: 1.17", t.TempDir(), "old")
	t.Setenv(LibraryVariable, old)
	_, err := m.load(Options{Download: true})
	wantError(t, err, old, "1.17", LibraryVariable)
	_, err = m.load(Options{Library: old + ".absent"})
	wantError(t, err, old+".absent", "Library setting")
	_, err = m.load(Options{Library: t.TempDir()})
	wantError(t, err, "holds no "+libraryPatterns[0])
}

func TestLoadDownloadsOnlyIfAllowed(t *testing.T) {
	m := newMachine(t, false)
	old := m.put("too old: 1.17", m.system[0], libraryPatterns[0])
	_, err := m.load(Options{})
	wantError(t, err, linux.pathIn(m.cache), old+": too old: 1.17", m.system[1], LibraryVariable, "Download")
	if !errors.Is(err, ErrNotFound) || m.downloads.Load() != 0 {
		t.Errorf("got %v after %d downloads", err, m.downloads.Load())
	}
	m.expect(Options{Download: true}, "lib/"+linux.library())
	m.expect(Options{}, "lib/"+linux.library())

	m.put("too old, or damaged", linux.pathIn(m.cache))
	_, err = m.load(Options{Download: true})
	wantError(t, err, "delete "+filepath.Join(m.cache, linux.folder()))
}

func TestLoadForGPUPassesOverCPUBuilds(t *testing.T) {
	m := newMachine(t, true)
	m.put("cached", linux.pathIn(m.cache))
	m.put("system", m.system[0], libraryPatterns[0])
	_, err := m.load(Options{})
	wantError(t, err, "CPU only", "CUDA provider")
	m.put("system with CUDA", m.system[1], libraryPatterns[0])
	provider := m.put("", m.system[1], host.provider("cuda"))
	m.expect(Options{}, "system with CUDA")
	must(t, os.Remove(provider))
	m.expect(Options{Download: true}, "lib/"+linux.library())
}

func TestFetchOnAPlatformWithoutABuild(t *testing.T) {
	_, err := fetcher{build: build{platform: platform{"darwin", "amd64"}}}.fetch(t.Context(), t.TempDir())
	wantError(t, err, "no build", "darwin-amd64")
}
