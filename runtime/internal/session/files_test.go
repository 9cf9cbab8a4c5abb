package session

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"testing/fstest"
	"time"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/ortlane/ortlane/internal/testkit/orttest"
	tm "github.com/ortlane/ortlane/internal/testkit/testmodel"
	"github.com/ortlane/ortlane/runtime/tensor"
	"github.com/ortlane/ortlane/runtime/weightcache"
)

func TestExternalDataIsFoundBesideTheModel(t *testing.T) {
	inline, x, want := mlp(t, 1)
	model := inline
	model.Initializers, model.Files = nil, map[string][]byte{}
	for i, location := range []string{"a b.bin", "重み/第一層.bin", "sub/deep/w.bin", "w.bin"} {
		w := inline.Initializers[i]
		model.External = append(model.External, tm.External{Tensor: w, Location: "./" + location})
		model.Files[location] = w.Bytes()
	}
	path := model.Write(t)
	dir := filepath.Dir(path)
	memory := fstest.MapFS{"m/model.onnx": {Data: model.Bytes()}}
	for location, data := range model.Files {
		memory["m/"+location] = &fstest.MapFile{Data: data}
	}

	decoys := t.TempDir()
	writeFile(t, filepath.Join(decoys, "a b.bin"), make([]byte, 1<<16))
	t.Chdir(decoys)
	relative, err := filepath.Rel(decoys, path)
	must(t, err)
	for _, src := range []Source{
		{Path: path}, {Path: relative}, {Bytes: model.Bytes(), Dir: dir},
		{FS: os.DirFS(dir), Path: filepath.Base(path)}, {FS: memory, Path: "m/model.onnx"}, {FS: streams{memory}, Path: "m/model.onnx"},
	} {
		m := open(t, src, WeightOptions{})
		clear(src.Bytes)
		answers(t, start(t, m), want, x)
	}
	wantError(t, openError(t, Source{Bytes: model.Bytes()}), "a b.bin", "ExternalDataDir")
	t.Chdir(dir)
	answers(t, start(t, open(t, Source{Path: filepath.Base(path)}, WeightOptions{})), want, x)
}

// streams is a file system whose files, like those of a zip archive, have no ReadAt.
type streams struct{ fs.FS }

func (s streams) Open(name string) (fs.File, error) {
	f, err := s.FS.Open(name)
	return struct{ fs.File }{f}, err
}

func TestHuggingFaceCache(t *testing.T) {
	inline, x, want := mlp(t, 1)
	model, root := inline.WithExternalData("model.onnx_data", 64), t.TempDir()
	snapshot := filepath.Join(root, "snapshots", "abc", "onnx")
	must(t, errors.Join(os.MkdirAll(snapshot, 0o700), os.Mkdir(filepath.Join(root, "blobs"), 0o700)))
	for i, name := range []string{"model.onnx", "model.onnx_data"} {
		blob := filepath.Join("blobs", fmt.Sprint(i))
		writeFile(t, filepath.Join(root, blob), [][]byte{model.Bytes(), model.Files[name]}[i])
		must(t, os.Symlink(filepath.Join("..", "..", "..", blob), filepath.Join(snapshot, name)))
	}
	answers(t, start(t, open(t, Source{Path: filepath.Join(snapshot, "model.onnx")}, WeightOptions{})), want, x)
}

func TestBadExternalData(t *testing.T) {
	w, root := square(1, "w"), t.TempDir()
	dir, outside := filepath.Join(root, "model"), filepath.Join(root, "outside.bin")
	must(t, os.Mkdir(dir, 0o700))
	writeFile(t, outside, w.Bytes())
	for _, c := range []struct {
		external tm.External
		want     []string
	}{
		{tm.External{Location: outside}, []string{"is absolute"}},
		{tm.External{Location: `C:\w.bin`}, []string{"is absolute"}},
		{tm.External{Location: "../outside.bin"}, []string{"leaves the model's folder"}},
		{tm.External{Location: "*/_ORT_MEM_ADDR_/*", Offset: 4096}, []string{"_ORT_MEM_ADDR_"}},
		{tm.External{}, []string{"does not say"}},
		{tm.External{Location: "absent.bin"}, []string{"absent.bin", "does not exist"}},
		{tm.External{Location: "."}, []string{"is a folder"}},
		{tm.External{Location: "w.bin", Offset: 1}, []string{"w.bin", "cut short"}},
		{tm.External{Location: "w.bin", Length: 8}, []string{"w.bin", "given as 8 bytes"}},
		{tm.External{Location: "lfs.bin"}, []string{"lfs.bin", "Git LFS pointer"}},
		{tm.External{Location: "empty.bin"}, []string{"empty.bin", "an empty file"}},
	} {
		model, path := graph(nil, tm.Op("MatMul", "x w", "y")), filepath.Join(dir, "model.onnx")
		c.external.Tensor = w
		model.External = []tm.External{c.external}
		model.Files = map[string][]byte{"w.bin": w.Bytes(), "lfs.bin": []byte("version https://git-lfs.github.com/spec/v1\n"), "empty.bin": nil}
		model.WriteFile(t, path)
		wantError(t, openError(t, Source{Path: path}), append(c.want, path, `tensor "w"`)...)
	}
}

func TestNoLinkLeadsOutOfTheModelsFolder(t *testing.T) {
	w, root, dir := square(1, "w"), t.TempDir(), t.TempDir()
	outside, path := filepath.Join(root, "outside.bin"), filepath.Join(dir, "model.onnx")
	writeFile(t, outside, w.Bytes())
	must(t, errors.Join(os.Symlink(outside, filepath.Join(dir, "link.bin")), os.Symlink(root, filepath.Join(dir, "up"))))
	for _, location := range []string{"link.bin", "up/outside.bin"} {
		model := graph(nil, tm.Op("MatMul", "x w", "y"))
		model.External = []tm.External{{Tensor: w, Location: location}}
		model.WriteFile(t, path)
		wantError(t, openError(t, Source{Path: path}), "leaves the model's folder", path, `tensor "w"`)
	}
}

func TestBadModel(t *testing.T) {
	path, whole := filepath.Join(t.TempDir(), "model.onnx"), tm.Tiny().Bytes()
	if err := openError(t, Source{Path: path}); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("a missing model: %v", err)
	}
	writeFile(t, path, whole[:len(whole)/2])
	wantError(t, openError(t, Source{Path: path}), path, "truncated")
	wantError(t, openError(t, Source{}), "no model")

	graph(tensor.List{square(1, "w")}, tm.Op("Nonsense", "x w", "y")).WriteFile(t, path)
	_, err := open(t, Source{Path: path}, WeightOptions{}).NewSession(t.Context(), orttest.Env(t), Options{})
	wantError(t, err, "Nonsense")
}

func TestOverwritingASelfContainedModelChangesNothing(t *testing.T) {
	model, x, want := mlp(t, 1)
	next, _, wantNext := mlp(t, 2)
	path := model.Write(t)
	m := open(t, Source{Path: path}, WeightOptions{Unpacked: true})
	before := start(t, m)

	writeFile(t, path, next.Bytes())
	answers(t, start(t, open(t, Source{Path: path}, WeightOptions{Unpacked: true})), wantNext, x)
	must(t, os.Truncate(path, 0))
	answers(t, before, want, x)
	answers(t, start(t, m), want, x)
}

func TestChangingExternalData(t *testing.T) {
	model, x, want := mlp(t, 1)
	next, _, wantNext := mlp(t, 2)
	nextData := next.WithExternalData("w.bin", 64).Files["w.bin"]
	prepare := func(t *testing.T, w WeightOptions) (m *Model, src Source, data string) {
		src.Path = model.WithExternalData("w.bin", 64).Write(t)
		data = filepath.Join(filepath.Dir(src.Path), "w.bin")
		must(t, os.Chtimes(data, time.Time{}, time.Now().Add(-time.Hour)))
		return open(t, src, w), src, data
	}

	t.Run("by rename", func(t *testing.T) {
		m, src, data := prepare(t, WeightOptions{})
		writeFile(t, data+".new", nextData)
		must(t, os.Rename(data+".new", data))
		answers(t, start(t, m), want, x)
		answers(t, start(t, open(t, src, WeightOptions{})), wantNext, x)
	})
	t.Run("under a mapping in place", func(t *testing.T) {
		m, src, data := prepare(t, WeightOptions{MapExternal: true})
		file, err := os.OpenFile(data, os.O_WRONLY, 0) // Windows refuses to truncate a mapped file.
		must(t, err)
		_, err = file.Write(nextData)
		must(t, errors.Join(err, file.Close()))
		_, err = m.NewSession(t.Context(), orttest.Env(t), Options{})
		wantError(t, err, "w.bin")
		if !errors.Is(err, weightcache.ErrChanged) {
			t.Errorf("got %v", err)
		}
		answers(t, start(t, open(t, src, WeightOptions{})), wantNext, x)
	})
	for _, w := range []WeightOptions{{}, {Unpacked: true}, {Unpacked: true, SnapshotExternal: true}} {
		t.Run(fmt.Sprint("by overwriting, with ", w), func(t *testing.T) {
			m, src, data := prepare(t, w)
			before := start(t, m)
			writeFile(t, data, nextData)
			answers(t, before, want, x)
			answers(t, start(t, open(t, src, w)), wantNext, x)
			writeFile(t, data, nil)
			answers(t, before, want, x)
			answers(t, start(t, m), want, x)
		})
	}
}

func TestManyModelsShareOneMapping(t *testing.T) {
	dir, x := t.TempDir(), square(0, "x")
	all := tm.Random(1, "", 100, side, side).Bytes()
	writeFile(t, filepath.Join(dir, "all.bin"), all)
	mappings := map[uint64]bool{}
	for i := range 100 {
		w := tensor.FromBytes("w", tensor.Float32, all[i*4*side*side:][:4*side*side], side, side)
		model := graph(nil, tm.Op("MatMul", "x w", "y"))
		model.External = []tm.External{{Tensor: w, Location: "all.bin", Offset: int64(i * 4 * side * side)}}
		m := open(t, Source{Bytes: model.Bytes(), Dir: dir}, WeightOptions{})
		mappings[m.version.external["all.bin"].ID()] = true
		answers(t, start(t, m), plainAnswer(t, graph(tensor.List{w}, model.Nodes...).Write(t), x), x)
	}
	if len(mappings) != 1 {
		t.Errorf("%d mappings", len(mappings))
	}
}

func TestOffsetAbove4GiB(t *testing.T) {
	const offset = 5<<30 + 1
	w, x := square(1, "w"), square(2, "x")
	model := graph(nil, tm.Op("MatMul", "x w", "y"))
	model.External = []tm.External{{Tensor: w, Location: "sparse.bin", Offset: offset}}
	path := model.Write(t)
	file, err := os.Create(filepath.Join(filepath.Dir(path), "sparse.bin"))
	must(t, err)
	_, err = file.WriteAt(w.Bytes(), offset)
	must(t, errors.Join(err, file.Close()))
	want := plainAnswer(t, graph(tensor.List{w}, model.Nodes...).Write(t), x)
	answers(t, start(t, open(t, Source{Path: path}, WeightOptions{MapExternal: true})), want, x)
}

// writeHugeModel writes a sparse model file whose 3 GiB table, of zeros but for its
// last row, is inline. Plain ORT cannot read such a file.
func writeHugeModel(t *testing.T, lastRow tensor.Tensor) string {
	const size = 3 << 30
	rows := int64(size / len(lastRow.Bytes()))
	model := graph(nil, tm.Op("Gather", "table index", "y"))
	model.Inputs = []tensor.Spec{tm.Spec("index", tensor.Int64)}
	field := func(b []byte, number protowire.Number, typ protowire.Type, value int) []byte {
		return protowire.AppendVarint(protowire.AppendTag(b, number, typ), uint64(value))
	}
	head := field(field(nil, 1, protowire.VarintType, int(rows)), 1, protowire.VarintType, lastRow.Len())
	head = field(head, 2, protowire.VarintType, int(tensor.Float32))
	head = field(append(field(head, 8, protowire.BytesType, len("table")), "table"...), 9, protowire.BytesType, size)
	for _, enclosing := range []protowire.Number{5, 7} { // an initializer, in a graph
		head = append(field(nil, enclosing, protowire.BytesType, len(head)+size), head...)
	}
	for len(head)%4 != 0 { // A misaligned table would be copied, which takes long.
		head = append(append(field(nil, 6, protowire.BytesType, 1), ' '), head...) // the doc string
	}
	path := filepath.Join(t.TempDir(), "huge.onnx")
	file, err := os.Create(path)
	must(t, err)
	_, headErr := file.Write(head)
	_, tailErr := file.WriteAt(slices.Concat(lastRow.Bytes(), model.Bytes()), int64(len(head)+size-len(lastRow.Bytes())))
	must(t, errors.Join(headErr, tailErr, file.Close()))
	return path
}

func TestModelFileAbove2GiB(t *testing.T) {
	row := tm.Random(1, "y", 256)
	// Mapping in place spares the test a snapshot of 3 GiB.
	file, err := weightcache.Map(t.Context(), writeHugeModel(t, row))
	must(t, err)
	v := &version{files: []*weightcache.File{file}, refs: 1}
	m := &Model{version: v}
	defer m.Close()
	must(t, v.read(t.Context(), Source{}))
	if table := v.fixed[0].data; len(v.stub) > 1<<10 || !bytes.HasSuffix(table, row.Bytes()) || len(table) != 3<<30 {
		t.Errorf("a stub of %d bytes, and a table of %d", len(v.stub), len(table))
	}
	answers(t, start(t, m), tensor.List{row}, tensor.New("index", []int64{-1}))
}

func TestConcurrentLoadsAndCloses(t *testing.T) {
	path, x, env := convolutions().Write(t), square(7, "x"), orttest.Env(t)
	want := plainAnswer(t, path, x)
	load := func() error {
		m, err := Open(t.Context(), Source{Path: path}, WeightOptions{})
		if err != nil {
			return err
		}
		s, err := m.NewSession(t.Context(), env, Options{Threads: 2})
		m.Close()
		if err != nil {
			return err
		}
		defer s.Close()
		got, err := s.Run(t.Context(), tensor.List{x}, nil)
		return errors.Join(err, orttest.Compare(got, want, 1e-3, 1e-3))
	}
	var wg sync.WaitGroup
	for range 4 {
		wg.Go(func() {
			for range 10 {
				if err := load(); err != nil {
					t.Error(err)
				}
			}
		})
	}
	wg.Wait()
}
