package repository

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/ortlane/ortlane/internal/testkit/orttest"
	"github.com/ortlane/ortlane/internal/testkit/testmodel"
	"github.com/ortlane/ortlane/runtime"
	"github.com/ortlane/ortlane/runtime/tensor"
)

func TestMain(m *testing.M) { orttest.Main(m) }

var quiet = slog.New(slog.DiscardHandler)

// fixture is a folder of models that add a number to their input.
type fixture struct {
	*testing.T
	*Repository
	dir string
}

func newFixture(t *testing.T) *fixture { return &fixture{T: t, dir: t.TempDir()} }

func (f *fixture) check(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

func adder(n float32) string {
	m := testmodel.Unary("Add", tensor.Float32, "batch")
	m.Nodes, m.Initializers = []testmodel.Node{testmodel.Op("Add", "x n", "y")}, []tensor.Tensor{tensor.New("n", []float32{n})}
	return string(m.Bytes())
}

var written = time.Now().Add(-100 * time.Hour)

// write gives each file a later time than the last, and all of them one long ago.
func (f *fixture) write(file, content string) {
	path := filepath.Join(f.dir, file)
	written = written.Add(time.Second)
	f.check(errors.Join(os.MkdirAll(filepath.Dir(path), 0o750), os.WriteFile(path, []byte(content), 0o600), os.Chtimes(path, written, written)))
}

// open leaves the looks to the test, unless cfg has a Poll.
func (f *fixture) open(cfg Config) {
	rt, err := runtime.Open(f.Context(), runtime.Config{Library: orttest.Library(f).Path(), Logger: quiet})
	f.check(err)
	if cfg.Poll == 0 {
		cfg.Poll = time.Hour
	}
	cfg.Logger = quiet
	f.Repository, err = Open(f.Context(), rt, cfg, f.dir)
	f.check(err)
	f.Cleanup(func() {
		f.check(f.Close())
		if left := rt.Models(); len(left) > 0 {
			f.Errorf("%d models outlive the repository", len(left))
		}
		f.check(rt.Close())
	})
}

// looks looks so many times, and waits for the loads and unloads that follow.
func (f *fixture) looks(times int) {
	for range times {
		f.check(f.look())
		f.until(func() bool {
			f.mu.Lock()
			defer f.mu.Unlock()
			for _, m := range f.models {
				if best := m.best(); best != nil && best.loading != nil {
					return false
				}
			}
			return true
		})
	}
}

func (f *fixture) until(done func() bool) {
	for !done() {
		time.Sleep(time.Millisecond)
	}
}

var zero = tensor.New("x", []float32{0}, 1)

// answer returns the version that answers and what it adds, or the error.
func (f *fixture) answer(name, version string) string {
	h, err := f.Acquire(f.Context(), name, version)
	if err != nil {
		return err.Error()
	}
	defer h.Release()
	outputs, err := h.Model.Infer(f.Context(), zero)
	if err != nil {
		return err.Error()
	}
	y, _ := tensor.Data[float32](outputs[0])
	return fmt.Sprintf("version %s adds %v", h.Version, y[0])
}

func (f *fixture) expect(name, version, says string) {
	f.Helper()
	if got := f.answer(name, version); !strings.Contains(got, says) {
		f.Errorf("%s %s: got %q, want %q", name, version, got, says)
	}
}

func (f *fixture) expectLoaded(want string) {
	f.Helper()
	var loaded []string
	for _, s := range f.Index() {
		if s.Loaded {
			loaded = append(loaded, s.Name+s.Version)
		}
	}
	if got := strings.Join(loaded, " "); got != want {
		f.Errorf("%q are loaded, want %q", got, want)
	}
}

func TestAVersionsLife(t *testing.T) {
	f := newFixture(t)
	f.write("m/1/model.onnx", adder(1))
	for _, skipped := range []string{"m/02", "m/new", ".m/1"} {
		f.write(skipped+"/model.onnx", adder(9))
	}
	f.open(Config{})
	f.expectLoaded("m1")

	// A copy under way is not served, even where it looks whole.
	for range 3 {
		f.write("m/2/model.onnx", adder(2))
		f.looks(1)
		f.expect("m", "", "version 1 adds 1")
		f.expect("m", "2", "not found")
	}
	f.looks(1)
	f.expect("m", "", "version 2 adds 2")
	f.expectLoaded("m2")
	f.expect("m", "1", "version 1 adds 1")

	// Nor is one that has stalled, until it is finished.
	f.write("m/3/model.onnx", adder(3)[:20])
	f.looks(2)
	f.expect("m", "", "version 2 adds 2")
	f.expect("m", "3", "cannot be loaded")
	f.write("m/3/model.onnx", adder(3))
	f.looks(2)
	f.expect("m", "", "version 3 adds 3")

	f.write("m/3/model.onnx", "damage")
	f.looks(4)
	f.expect("m", "", "version 3 adds 3")
	f.write("m/ortlane.json", "{")
	f.looks(3)
	f.expect("m", "", "version 3 adds 3")
	f.write("m/ortlane.json", `{"version": 1}`)
	f.check(os.RemoveAll(filepath.Join(f.dir, "m/3")))
	f.looks(2)
	f.expect("m", "", "version 2 adds 2")

	f.check(os.RemoveAll(filepath.Join(f.dir, "m")))
	f.looks(1)
	f.expect("m", "", "version 2 adds 2")
	f.until(func() bool { f.looks(1); return !f.Owns("m") })
	f.expect("m", "", "not found")
}

func TestNoRequestFailsAsVersionsComeAndModelsAreEvicted(t *testing.T) {
	f := newFixture(t)
	names := []string{"a", "b", "c"}
	for _, name := range names {
		f.write(name+"/1/model.onnx", adder(1))
	}
	f.open(Config{Poll: 2 * time.Millisecond, MaxBytes: 2 * leastBytes})
	ctx, stop := context.WithCancel(t.Context())
	var callers sync.WaitGroup
	for i := range 4 {
		callers.Go(func() {
			for n := i; ctx.Err() == nil; n++ {
				var version, adds int
				got := f.answer(names[n/8%3], "")
				if _, err := fmt.Sscanf(got, "version %d adds %d", &version, &adds); err != nil || version != adds {
					t.Error(got)
					return
				}
			}
		})
	}
	for n := 2; n < 6; n++ {
		f.write(".new/model.onnx", adder(float32(n)))
		f.check(os.Rename(filepath.Join(f.dir, ".new"), filepath.Join(f.dir, "a", strconv.Itoa(n))))
		f.until(func() bool { return f.answer("a", "") == fmt.Sprintf("version %d adds %[1]d", n) })
	}
	stop()
	callers.Wait()
}

func TestTheLeastRecentlyUsedIdleModelGoes(t *testing.T) {
	f := newFixture(t)
	for i, name := range []string{"a", "b", "c"} {
		f.write(name+"/1/model.onnx", adder(float32(i)))
	}
	f.open(Config{MaxBytes: 2 * leastBytes})
	f.expectLoaded("a1 b1")
	f.expect("a", "", "adds 0")
	f.expect("c", "", "adds 2")
	f.expectLoaded("a1 c1")

	a, err := f.Acquire(t.Context(), "a", "")
	f.check(err)
	f.expect("c", "", "adds 2")
	b, err := f.Acquire(t.Context(), "b", "")
	f.check(err)
	f.expectLoaded("a1 b1")
	waiting := make(chan error)
	go func() {
		_, err := f.Inferer("c").Infer(t.Context(), zero)
		waiting <- err
	}()
	b.Release()
	b.Release()
	f.check(<-waiting)
	f.expectLoaded("a1 c1")

	f.check(f.Unload("a"))
	f.expect("a", "", "unloaded")
	_, err = a.Model.Infer(t.Context(), zero)
	f.check(err)
	a.Release()
	f.expectLoaded("c1")

	// An evicted model whose files are changing is not loaded from them.
	f.write("b/1/model.onnx", adder(7))
	f.expect("b", "", "being changed")
	f.check(f.Load(t.Context(), "b"))
	f.expect("b", "", "adds 7")
}

func TestAnEvictedModelOutlivesAnUnfinishedVersion(t *testing.T) {
	f := newFixture(t)
	f.write("a/1/model.onnx", adder(0))
	f.write("b/1/model.onnx", adder(1))
	f.open(Config{MaxBytes: leastBytes})
	f.expectLoaded("a1")
	f.write("b/2/model.onnx", adder(2)[:20]) // The copy stalls,
	f.looks(2)
	f.write("b/2/model.onnx", adder(2)) // and goes on.
	f.expect("b", "", "version 1 adds 1")
	f.expect("b", "2", "being changed")
	f.looks(2)
	f.expect("b", "", "version 2 adds 2")

	// Files that come back as they were are tried again.
	f.expect("a", "", "adds 0")
	f.write("b/3/model.onnx", adder(3))
	f.looks(2)
	in, out := filepath.Join(f.dir, "b/3"), filepath.Join(f.dir, ".out")
	f.check(os.Rename(in, out))
	f.expect("b", "", "version 2 adds 2")
	f.check(os.Rename(out, in))
	f.looks(1)
	f.expect("b", "", "version 3 adds 3")
}

func TestLinksStayInside(t *testing.T) {
	outside, f := newFixture(t), newFixture(t)
	outside.write("m/1/model.onnx", adder(9))
	outside.write("m/ortlane.json", `{"version": 1}`)
	f.write(".store/model.onnx", adder(1))
	f.write("settings/1/model.onnx", adder(1))
	f.write("named/1/model.onnx", adder(1))
	f.write("folder/1/model.onnx", adder(1))
	f.write("named/config.pbtxt", `default_model_filename: "../../.store/model.onnx"`)
	for link, target := range map[string]string{
		"folder/1/weights": "../../.linked", ".linked/data": filepath.Join(outside.dir, "m/1/model.onnx"),
		"inside/1": "../.store", "model": filepath.Join(outside.dir, "m"), "version/1": "../../" + filepath.Base(outside.dir) + "/m/1",
		"file/1/model.onnx": filepath.Join(outside.dir, "m/1/model.onnx"), "settings/ortlane.json": filepath.Join(outside.dir, "m/ortlane.json"),
	} {
		link = filepath.Join(f.dir, link)
		f.check(errors.Join(os.MkdirAll(filepath.Dir(link), 0o750), os.Symlink(target, link)))
	}
	f.open(Config{})
	f.expect("inside", "", "adds 1")
	for _, name := range []string{"model", "version", "file", "settings", "folder"} {
		f.expect(name, "", "escapes")
	}
	f.expect("named", "", "in the version's folder")
	f.expect("../"+filepath.Base(outside.dir)+"/m", "", "not found")
}

func TestFilesBehindALinkedFolderAreWatched(t *testing.T) {
	f := newFixture(t)
	f.write(".store/model.onnx", adder(1))
	f.write("m/1/note", "")
	f.write("loop/1/model.onnx", adder(1))
	for link, target := range map[string]string{"m/1/model.onnx": "../../.store", "loop/1/a": ".", "loop/1/b": "."} {
		f.check(os.Symlink(target, filepath.Join(f.dir, link)))
	}
	f.open(Config{})
	f.expect("m", "", "adds 1")
	f.expect("loop", "", "cannot be loaded")
	f.write(".store/model.onnx", adder(2))
	f.looks(2)
	f.expect("m", "", "adds 2")
}

func TestVersionPolicies(t *testing.T) {
	f := newFixture(t)
	for _, name := range []string{"latest", "specific", "ours"} {
		f.write(name+"/1/model.onnx/model.onnx", adder(1))
		f.write(name+"/2/model.onnx", adder(2))
		f.write(name+"/3/model.onnx", "damage")
	}
	f.write("latest/config.pbtxt", "version_policy: { latest { num_versions: 1 } }")
	f.write("specific/config.pbtxt", "version_policy { specific { versions: [1] } }")
	f.write("ours/ortlane.json", "\ufeff"+`{"version": 1, "versions": [1]}`)
	f.open(Config{})
	f.looks(1)
	f.expect("latest", "", "version 2")
	f.expect("latest", "1", "not found")
	for _, name := range []string{"specific", "ours"} {
		f.expect(name, "", "version 1")
		f.expect(name, "2", "not found")
	}
}
