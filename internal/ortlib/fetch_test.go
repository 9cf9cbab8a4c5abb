package ortlib

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"go.uber.org/goleak"

	"github.com/ortlane/ortlane/internal/download"
)

var (
	quiet = slog.New(slog.DiscardHandler)
	linux = build{platform: platform{"linux", "amd64"}}
)

const childVariable = "ORTLIB_TEST_RELEASE"

func TestMain(m *testing.M) {
	if url := os.Getenv(childVariable); url != "" {
		path, err := releaseFetcher(linux, url, os.Args[2]).fetch(context.Background(), os.Args[1])
		content, _ := os.ReadFile(path)
		fmt.Print(string(content), " ", err)
		return
	}
	goleak.VerifyTestMain(m)
}

func releaseFetcher(b build, url, digest string) fetcher {
	pub := publications[b]
	pub.releaseSHA256 = digest
	return fetcher{b, []route{releaseRoute(b, pub, url)}, quiet}
}

// release is a stand-in for GitHub with one asset.
type release struct {
	fetcher
	url       string
	archive   []byte
	digest    string
	serving   func(*http.Request) // called half-way through a download
	downloads atomic.Int32
	held      sync.Mutex // holds downloads back
}

// newRelease serves an archive with the files named below its top folder. Each holds its own path.
func newRelease(t *testing.T, b build, files ...string) *release {
	name := publications[b].release
	r := &release{archive: pack(t, name, files), serving: func(*http.Request) {}}
	r.digest = fmt.Sprintf("%x", sha256.Sum256(r.archive))
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		if request.URL.Path != "/"+name {
			http.NotFound(w, request)
			return
		}
		r.held.Lock()
		defer r.held.Unlock()
		r.downloads.Add(1)
		_, _ = w.Write(r.archive[:len(r.archive)/2])
		_ = http.NewResponseController(w).Flush()
		r.serving(request)
		_, _ = w.Write(r.archive[len(r.archive)/2:])
	}))
	t.Cleanup(server.Close)
	r.url = server.URL
	r.fetcher = releaseFetcher(b, r.url, r.digest)
	return r
}

func pack(t *testing.T, name string, files []string) []byte {
	var packed bytes.Buffer
	if strings.HasSuffix(name, ".zip") {
		w := zip.NewWriter(&packed)
		for _, file := range files {
			content, err := w.Create("top/" + file)
			must(t, err)
			fmt.Fprint(content, file)
		}
		must(t, w.Close())
		return packed.Bytes()
	}
	zipped := gzip.NewWriter(&packed)
	w := tar.NewWriter(zipped)
	for _, file := range files {
		must(t, w.WriteHeader(&tar.Header{Name: "./top/" + file, Size: int64(len(file))}))
		fmt.Fprint(w, file)
	}
	must(t, errors.Join(w.Close(), zipped.Close()))
	return packed.Bytes()
}

func wantError(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Errorf("got %v, want an error with %q", err, part)
		}
	}
}

func wantOnlyLock(t *testing.T, dir string) {
	t.Helper()
	if entries, _ := os.ReadDir(dir); len(entries) != 1 || filepath.Ext(entries[0].Name()) != ".lock" {
		t.Errorf("left behind: %v", entries)
	}
}

func TestFetchInstallsEachRelease(t *testing.T) {
	for b := range publications {
		t.Run(b.folder(), func(t *testing.T) {
			wanted := []string{b.library()}
			if b.gpu {
				wanted = append(wanted, b.provider("shared"), b.provider("cuda"))
			}
			var files []string
			for _, name := range wanted {
				// On macOS the debug symbols have the library's name.
				files = append(files, "lib/"+name, "lib/"+name+".dSYM/DWARF/"+name)
			}
			r := newRelease(t, b, files...)
			dir := t.TempDir()
			// A killed process left the first, and someone emptied the second.
			must(t, os.MkdirAll(filepath.Join(dir, b.folder()+".partial", "staged", "old"), 0o755))
			must(t, os.MkdirAll(filepath.Join(dir, b.folder(), "old"), 0o755))
			path, err := r.fetch(t.Context(), dir)
			must(t, err)
			if entries, _ := os.ReadDir(filepath.Dir(path)); len(entries) != len(wanted) {
				t.Errorf("installed %v, want %v", entries, wanted)
			}
			for _, name := range wanted {
				if got, _ := os.ReadFile(filepath.Join(filepath.Dir(path), name)); string(got) != "lib/"+name {
					t.Errorf("%s came from %q", name, got)
				}
			}
		})
	}
}

func TestFetchRefusesBadArchives(t *testing.T) {
	gpu := build{linux.platform, true}
	for want, spoil := range map[string]func(*release){
		"is damaged": func(r *release) { r.archive[20]++ },
		"want " + publications[gpu].releaseSHA256: func(r *release) { r.routes = []route{releaseRoute(gpu, publications[gpu], r.url)} },
		"unexpected EOF": func(r *release) { r.serving = func(*http.Request) { panic(http.ErrAbortHandler) } },
		"404":            func(r *release) { r.fetcher = releaseFetcher(linux, r.url, r.digest) },
		"holds no lib/libonnxruntime_providers_shared.so": func(*release) {},
	} {
		r, dir := newRelease(t, gpu, "lib/"+gpu.library()), t.TempDir()
		spoil(r)
		_, err := r.fetch(t.Context(), dir)
		wantError(t, err, want)
		wantOnlyLock(t, dir)
	}
}

func TestFetchWithoutPipOrNpm(t *testing.T) {
	t.Setenv("PATH", t.TempDir())
	r := newRelease(t, linux, "lib/"+linux.library())
	tools := []route{pipRoute(linux, publications[linux]), npmRoute(linux, publications[linux])}
	_, err := fetcher{linux, tools, quiet}.fetch(t.Context(), t.TempDir())
	wantError(t, err, "pip: no working pip", "npm: ")
	_, err = fetcher{linux, append(tools, r.routes...), quiet}.fetch(t.Context(), t.TempDir())
	must(t, err)
}

func TestFetchStopsWhenCancelled(t *testing.T) {
	r, dir := newRelease(t, linux, "lib/"+linux.library()), t.TempDir()
	ctx, cancel := context.WithCancel(t.Context())
	r.serving = func(request *http.Request) {
		cancel()
		<-request.Context().Done()
	}
	if _, err := r.fetch(ctx, dir); !errors.Is(err, context.Canceled) {
		t.Errorf("while downloading, got %v", err)
	}
	wantOnlyLock(t, dir)

	lock, err := download.Lock(t.Context(), filepath.Join(dir, linux.folder()+".lock"), func() {})
	must(t, err)
	defer lock.Close()
	if _, err := r.fetch(ctx, dir); !errors.Is(err, context.Canceled) {
		t.Errorf("while waiting, got %v", err)
	}
}

func TestProcessesShareOneDownload(t *testing.T) {
	r, dir := newRelease(t, linux, "lib/"+linux.library()), t.TempDir()
	program, err := os.Executable()
	must(t, err)
	words := append(strings.Fields(os.Getenv("ORTLANE_TEST_EXEC")), program, dir, r.digest) // as orttest.Self, which imports this package
	var children [6]*exec.Cmd
	var outputs [len(children)]strings.Builder
	r.held.Lock()
	for i := range children {
		children[i] = exec.CommandContext(t.Context(), words[0], words[1:]...)
		children[i].Env, children[i].Stdout = append(os.Environ(), childVariable+"="+r.url), &outputs[i]
		if err := children[i].Start(); err != nil {
			t.Error(err)
		}
	}
	r.held.Unlock()
	for i, child := range children {
		must(t, child.Wait())
		if got, want := outputs[i].String(), "lib/"+linux.library()+" <nil>"; got != want {
			t.Errorf("a process got %q, want %q", got, want)
		}
	}
	if n := r.downloads.Load(); n != 1 {
		t.Errorf("%d downloads, want 1", n)
	}
}
