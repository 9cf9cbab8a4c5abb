package weightcache

import (
	"bytes"
	"context"
	"errors"
	"io/fs"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/ortlane/ortlane/runtime/tensor"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type opener func(context.Context, string) (*File, error)

var openers = map[string]opener{"Map": Map, "Snapshot": Snapshot}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// write makes a file, and checks at the test's end that the cache is empty again.
func write(t *testing.T, data []byte) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "weights.bin")
	must(t, os.WriteFile(path, data, 0o600))
	t.Cleanup(func() {
		if s := ReadStats(); s.Files|s.Copies|s.BytesMapped|s.BytesInMemory|s.References != 0 || entries.Size() != 0 {
			t.Errorf("left behind: %+v in %d entries", s, entries.Size())
		}
	})
	return path
}

func open(t *testing.T, how opener, path string) *File {
	t.Helper()
	f, err := how(t.Context(), path)
	must(t, err)
	t.Cleanup(func() { must(t, f.Close()) })
	return f
}

// noise is large enough for its copy to go to disk, and is not whole chunks.
func noise(seed byte) []byte {
	data := make([]byte, 2*smallCopy+3)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(data)
	return data
}

func holds(t *testing.T, f *File, want []byte) {
	t.Helper()
	if !bytes.Equal(f.Bytes(), want) {
		t.Errorf("%s holds other bytes than were written", f.Name())
	}
}

func TestOneMappingByAnyPath(t *testing.T) {
	for name, how := range openers {
		t.Run(name, func(t *testing.T) {
			data := noise(1)
			path := write(t, data)
			must(t, os.Link(path, path+".link"))
			t.Chdir(filepath.Dir(path))
			paths := []string{path, path + ".link", filepath.Base(path)}
			if os.Symlink(path, path+".symlink") == nil { // Windows needs a privilege for that.
				paths = append(paths, path+".symlink")
			}

			before := ReadStats()
			var wg sync.WaitGroup
			for i := range 32 {
				wg.Go(func() { holds(t, open(t, how, paths[i%len(paths)]), data) })
			}
			wg.Wait()
			got := ReadStats()
			want := Stats{Files: 1, BytesMapped: int64(len(data)), BytesInMemory: got.BytesInMemory, References: 32, Hits: before.Hits + 31, Misses: before.Misses + 1}
			if name == "Snapshot" {
				want.Copies = 1
			}
			if got != want {
				t.Errorf("got %+v, want %+v", got, want)
			}
		})
	}
}

func TestReplacedFileGetsANewMapping(t *testing.T) {
	for name, how := range openers {
		t.Run(name, func(t *testing.T) {
			path := write(t, noise(1))
			old := open(t, how, path)
			must(t, os.WriteFile(path+".new", noise(2), 0o600))
			if name == "Map" && runtime.GOOS == "windows" {
				must(t, os.Rename(path, path+".old"))
			}
			must(t, os.Rename(path+".new", path))
			holds(t, open(t, how, path), noise(2))
			holds(t, old, noise(1))
			must(t, old.Verify())
		})
	}
}

func TestSnapshotSurvivesOverwriting(t *testing.T) {
	path := write(t, noise(0))
	info, err := os.Stat(path)
	must(t, err)
	var versions []*File
	for seed := range byte(4) {
		// As cp -p does it: the same inode, size and modification time.
		must(t, os.WriteFile(path, noise(seed), 0o600))
		must(t, os.Chtimes(path, time.Time{}, info.ModTime()))
		if seed == 1 {
			time.Sleep(100 * time.Millisecond) // This version's status is then trusted.
		}
		versions = append(versions, open(t, Snapshot, path))
	}
	must(t, os.Chmod(path, 0o644))
	if open(t, Snapshot, path).ID() != versions[3].ID() {
		t.Error("chmod caused a new copy")
	}
	must(t, os.Truncate(path, 0))
	for seed, f := range versions {
		f.Trim()
		holds(t, f, noise(byte(seed)))
		must(t, f.Verify())
	}
}

func TestVerifyNoticesAWrite(t *testing.T) {
	path := write(t, noise(1))
	must(t, os.Chtimes(path, time.Time{}, time.Now().Add(-time.Hour)))
	f := open(t, Map, path)
	must(t, f.Verify())
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	must(t, err)
	_, err = file.WriteString("new")
	must(t, errors.Join(err, file.Close()))
	if err := f.Verify(); !errors.Is(err, ErrChanged) || !strings.Contains(err.Error(), path) {
		t.Errorf("got %v", err)
	}
}

func TestCopyLeavesNoFileAndNeedsNoDisk(t *testing.T) {
	data, good := noise(1), t.TempDir()
	unwritable := write(t, nil) // Not even root can make a file in a file.
	for _, folders := range [][]string{{unwritable, good}, {unwritable}} {
		m, err := content{bytes.NewReader(data), int64(len(data))}.copyTo(t.Context(), folders)
		must(t, err)
		m.trim()
		if !bytes.Equal(m.data, data) || m.inMemory != (len(folders) == 1 || !onDisk(good)) {
			t.Errorf("with the folders %v, the copy differs, or in memory is wrongly %v", folders, m.inMemory)
		}
		must(t, m.unmap())
	}
	if left, err := os.ReadDir(good); err != nil || len(left) > 0 {
		t.Errorf("left %v: %v", left, err)
	}
	holds(t, open(t, Snapshot, write(t, data[:100])), data[:100])
	if got := ReadStats().BytesInMemory; got != 100 {
		t.Errorf("a small copy counts as %d bytes in memory", got)
	}
}

func TestCopySharesEqualContent(t *testing.T) {
	copyOf := func(data []byte) *File {
		defer clear(data)
		return open(t, func(ctx context.Context, name string) (*File, error) {
			return Copy(ctx, name, bytes.NewReader(data), int64(len(data)))
		}, "bytes")
	}
	a, b, other := copyOf(noise(1)), copyOf(noise(1)), copyOf(noise(2))
	holds(t, b, noise(1))
	holds(t, other, noise(2))
	if a.ID() != b.ID() {
		t.Error("equal contents were copied twice")
	}
	if _, err := Copy(t.Context(), "short", strings.NewReader("abc"), 4); err == nil {
		t.Error("a short reader gave no error")
	}
}

// Were a lookup to get a mapping that is being released, reading it would fault.
func TestLastReleaseCannotRaceWithALookup(t *testing.T) {
	for name, how := range openers {
		t.Run(name, func(t *testing.T) {
			path := write(t, []byte("weights"))
			before := ReadStats()
			var wg sync.WaitGroup
			for range 3 {
				wg.Go(func() {
					for range 3000 {
						f, err := how(t.Context(), path)
						if err != nil {
							t.Error(err)
							return
						}
						holds(t, f, []byte("weights"))
						if err := f.Close(); err != nil {
							t.Error(err)
						}
					}
				})
			}
			wg.Wait()
			if after := ReadStats(); after.Misses-before.Misses < 2 {
				t.Errorf("the file was never unmapped and mapped again: %+v", after)
			}
		})
	}
}

func TestViews(t *testing.T) {
	data := noise(1)
	path := write(t, data)
	f := open(t, Map, path)
	random := rand.New(rand.NewPCG(1, 2))
	for range 200 {
		w := Weight{Type: tensor.Int32, Shape: []int{1 + random.IntN(50)}, Offset: random.Int64N(1000)}
		view, err := f.View(w)
		must(t, err)
		value, err := f.Tensor(w)
		must(t, err)
		first := &f.Bytes()[w.Offset]
		if !bytes.Equal(value.Bytes(), data[w.Offset:][:4*w.Shape[0]]) || cap(view) != 4*w.Shape[0] ||
			&view[0] != first || (&value.Bytes()[0] == first) != (w.Offset%4 == 0) {
			t.Fatalf("%+v has the wrong bytes, or was copied without need", w)
		}
	}
	for want, w := range map[string]Weight{
		"at offset 9223372036854775807": {Type: tensor.Int32, Offset: math.MaxInt64},
		"cut short":                     {Type: tensor.Int32, Offset: int64(len(data) - 3)},
		"offset, -4, is negative":       {Type: tensor.Int32, Offset: -4},
		"given as 7 bytes":              {Type: tensor.Int32, Shape: []int{2}, Length: 7},
		"too many elements":             {Type: tensor.Int32, Shape: []int{1 << 40, 1 << 40}},
		"no fixed width":                {Type: tensor.String},
	} {
		w.Name = "bias"
		if _, err := f.Tensor(w); err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), `"bias" in `+path) {
			t.Errorf("got %v, want %q with tensor and file", err, want)
		}
	}
	must(t, f.Close())
	if _, err := f.View(Weight{Type: tensor.Int8}); !errors.Is(err, fs.ErrClosed) || f.Bytes() != nil {
		t.Errorf("after Close: %v", err)
	}
}

func TestEmptyMissingAndCancelled(t *testing.T) {
	for name, how := range openers {
		t.Run(name, func(t *testing.T) {
			path := write(t, nil)
			f := open(t, how, path)
			_, err := f.Tensor(Weight{Type: tensor.Float32, Shape: []int{0, 4}})
			must(t, err)
			if _, err := f.View(Weight{Type: tensor.Float32}); err == nil {
				t.Error("an empty file gave a scalar")
			}
			if _, err := how(t.Context(), path+".absent"); !errors.Is(err, fs.ErrNotExist) {
				t.Errorf("a missing file: %v", err)
			}
			if _, err := how(t.Context(), filepath.Dir(path)); err == nil || !strings.Contains(err.Error(), "folder") {
				t.Errorf("a folder: %v", err)
			}
			ctx, cancel := context.WithCancel(t.Context())
			cancel()
			if _, err := how(ctx, path); !errors.Is(err, context.Canceled) {
				t.Errorf("cancelled: %v", err)
			}
		})
	}
}

func TestASnapshotKeepsZerosInEveryPlace(t *testing.T) {
	zeros := make([]byte, 2*chunkSize)
	for _, data := range [][]byte{zeros, slices.Concat(zeros, noise(1), zeros), slices.Concat(zeros[1:], []byte{1}, zeros, zeros[:5])} {
		f := open(t, Open, write(t, data))
		holds(t, f, data)
		must(t, f.Close())
	}
}
