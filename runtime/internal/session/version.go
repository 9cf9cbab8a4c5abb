package session

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/semaphore"

	"github.com/ortlane/ortlane/bindings/cgo"
	"github.com/ortlane/ortlane/internal/onnxfile"
	"github.com/ortlane/ortlane/runtime/internal/catch"
	"github.com/ortlane/ortlane/runtime/internal/decoder"
	"github.com/ortlane/ortlane/runtime/internal/guard"
	"github.com/ortlane/ortlane/runtime/internal/quantize"
	"github.com/ortlane/ortlane/runtime/tensor"
	"github.com/ortlane/ortlane/runtime/weightcache"
)

// version is what the models and sessions made from the same files have in common.
type version struct {
	key     string
	refs    int // guarded by versions.Mutex
	options WeightOptions

	files       []*weightcache.File          // the model's own first
	external    map[string]*weightcache.File // by location
	parsed      *onnxfile.Model
	weightBytes int64

	base      *version // of which this is the int8 form, or nil
	quantized quantize.Summary

	stub    []byte
	checked bool                        // it has its guards already
	checks  func() (*guard.Plan, error) // of the stub; it needs ORT to be loaded
	buffers map[string][]byte           // by the locations that the stub gives
	fixed   []fixedWeight

	packed    packedWeights
	optimized *optimizedModel // nil for a model that would not gain from one
	sessions  atomic.Int64    // open, or being built
}

// fixedWeight is a mapped weight whose packed form sessions can share.
type fixedWeight struct {
	name   string
	tensor *onnxfile.Tensor
	data   []byte
}

var versions = struct {
	sync.Mutex
	byKey map[string]*version
}{byKey: map[string]*version{}}

// maxStubBytes is the size of the largest message that protobuf reads.
const maxStubBytes = math.MaxInt32

// minRealignedBytes is the size from which a misaligned weight is mapped from an
// aligned copy. ORT makes a passing copy of smaller ones, but cannot above 2 GiB.
const minRealignedBytes = 1 << 30

func openVersion(ctx context.Context, src Source, w WeightOptions) (*version, error) {
	file, err := src.openModel(ctx)
	if err != nil {
		return nil, err
	}
	v := &version{options: w, files: []*weightcache.File{file}, external: map[string]*weightcache.File{}}
	if err := catch.Error(func() error { return v.read(ctx, src) }); err != nil {
		v.free()
		return nil, fmt.Errorf("%s: %w", src, err)
	}
	v.key = fmt.Sprint(w, v.checked)
	for _, f := range v.files {
		v.key += fmt.Sprint(" ", f.ID())
	}
	return v.share(), nil
}

// findVersion returns a reference to an open version, or nil.
func findVersion(key string) *version {
	versions.Lock()
	defer versions.Unlock()
	v := versions.byKey[key]
	if v != nil {
		v.refs++
	}
	return v
}

// share returns a reference to v or, if an equal version is open, frees v and returns one to that.
func (v *version) share() *version {
	versions.Lock()
	shared := versions.byKey[v.key]
	if shared == nil {
		shared, versions.byKey[v.key] = v, v
	}
	shared.refs++
	versions.Unlock()
	if shared != v {
		v.free()
	}
	return shared
}

// original returns the version that was read from the user's files.
func (v *version) original() *version { return cmp.Or(v.base, v) }

// read parses the model, maps its external data and writes its stub.
func (v *version) read(ctx context.Context, src Source) (err error) {
	v.checked, v.checks = src.checked, sync.OnceValues(func() (*guard.Plan, error) { return v.plan(v.stub) })
	if onnxfile.IsORTFormat(v.files[0].Bytes()) {
		converted, err := fromORTFormat(ctx, v.files[0], src.CustomOpLibraries)
		if err != nil {
			return err
		}
		if data := v.files[0].Bytes(); converted == nil {
			v.parsed, v.stub, v.weightBytes = onnxfile.Opaque(data), data, int64(len(data))
			return nil
		}
		_ = v.files[0].Close() // Nothing can be done about a failure to unmap.
		v.files[0] = converted
	}
	if v.parsed, err = onnxfile.Parse(v.files[0].Bytes()); err != nil {
		return err
	}
	for t := range v.parsed.Tensors() {
		if t.Storage == onnxfile.External {
			if err := v.mapExternal(ctx, src, t); err != nil {
				return err
			}
		}
		if size, err := t.ByteSize(); err == nil {
			v.weightBytes += int64(size)
		}
	}
	v.weightBytes += listedWeightBytes(v.parsed)
	if rewritesMuch(v.parsed, v.weightBytes) {
		v.optimized = &optimizedModel{turn: semaphore.NewWeighted(1)}
	}
	return v.writeStub(ctx, minRealignedBytes)
}

// listedWeightBytes returns the size of the lists in attributes, which is where trees and
// other classical models keep their weights.
func listedWeightBytes(m *onnxfile.Model) (size int64) {
	for a := range m.Attributes() {
		size += int64(4*len(a.Floats) + 8*len(a.Ints))
		for _, s := range a.Strings {
			size += int64(len(s))
		}
	}
	return size
}

func externalWeight(t *onnxfile.Tensor) weightcache.Weight {
	return weightcache.Weight{Name: t.Name, Type: t.Type, Shape: t.Dims, Offset: t.Offset, Length: max(t.Length, 0)}
}

func (v *version) mapExternal(ctx context.Context, src Source, t *onnxfile.Tensor) (err error) {
	file := v.external[t.Location]
	if file == nil {
		if file, err = src.openExternal(ctx, t.Location, v.options); err != nil {
			return fmt.Errorf("tensor %q: %w", t.Name, err)
		}
		v.external[t.Location], v.files = file, append(v.files, file)
	}
	if _, err := file.View(externalWeight(t)); err != nil {
		// Weights can begin with any bytes, so only a file too short to be them is judged by its looks.
		if verdict := onnxfile.Seems(file.Bytes()); verdict != "" && len(file.Bytes()) < 1<<20 {
			return fmt.Errorf("%w (it seems to be %s)", err, verdict)
		}
		return err
	}
	return nil
}

// locate returns where the bytes of an external or contiguous tensor are.
func (v *version) locate(t *onnxfile.Tensor) (file *weightcache.File, offset int64, data []byte, err error) {
	file, w := v.external[t.Location], externalWeight(t)
	if t.Storage != onnxfile.External {
		file = v.files[0]
		w.Offset, w.Length, _ = t.Inline()
	}
	data, err = file.View(w)
	return file, w.Offset, data, err
}

// constant returns the value of a tensor, wherever it is stored.
func (v *version) constant(t *onnxfile.Tensor) (tensor.Tensor, error) {
	if t.Storage != onnxfile.External {
		return t.Value()
	}
	file, ok := v.external[t.Location]
	if !ok {
		return tensor.Tensor{}, fmt.Errorf("tensor %q is not one of the model's", t.Name)
	}
	if err := file.Verify(); err != nil {
		return tensor.Tensor{}, err
	}
	return file.Tensor(externalWeight(t))
}

// stubLocation names a mapping in a stub. Should ORT ever look for it on disk, it finds nothing.
func stubLocation(f *weightcache.File) string { return fmt.Sprintf("ortlane-mapping-%d", f.ID()) }

func (v *version) writeStub(ctx context.Context, realignFrom int) (err error) {
	v.fixed, v.buffers = nil, map[string][]byte{}
	edits := map[*onnxfile.Tensor]onnxfile.Edit{}
	for _, w := range planWeights(v.parsed) {
		file, offset, data, err := v.locate(w.tensor)
		if err != nil {
			return err
		}
		if width := int64(w.tensor.Type.ByteSize(1)); len(data) >= realignFrom && offset%width != 0 {
			if file, err = weightcache.Copy(ctx, file.Name(), bytes.NewReader(data), int64(len(data))); err != nil {
				return fmt.Errorf("aligning tensor %q: %w", w.name, err)
			}
			v.files, offset, data = append(v.files, file), 0, file.Bytes()
		}
		edit := onnxfile.Edit{Location: stubLocation(file), Offset: offset, Length: int64(len(data))}
		if w.hoisted {
			edit.HoistAs = w.name
		}
		if w.fixed {
			v.fixed = append(v.fixed, fixedWeight{w.name, w.tensor, data})
		}
		edits[w.tensor], v.buffers[edit.Location] = edit, file.Bytes()
	}
	v.stub, err = v.stubWith(edits)
	return err
}

// stubWith applies edits, and puts all other external tensors inline, since ORT
// would read those by path.
func (v *version) stubWith(edits map[*onnxfile.Tensor]onnxfile.Edit) ([]byte, error) {
	size := int64(len(v.files[0].Bytes()))
	for t := range v.parsed.Tensors() {
		edit, mapped := edits[t]
		switch {
		case mapped && t.Storage != onnxfile.External:
			size -= edit.Length
		case !mapped && t.Storage == onnxfile.External:
			_, _, data, err := v.locate(t)
			if err != nil {
				return nil, err
			}
			edits[t] = onnxfile.Edit{Raw: data}
			size += int64(len(data))
		}
	}
	if size > maxStubBytes {
		return nil, fmt.Errorf("%d bytes of it cannot be mapped, which is above the limit of 2 GiB; "+
			"store its large tensors as raw initializers of the main graph", size)
	}
	stub := v.files[0].Bytes()
	if len(edits) > 0 {
		stub = v.parsed.Stub(edits)
	}
	if d, _ := decoder.Find(v.parsed); d == nil || v.checked {
		return stub, nil
	}
	parsed, err := onnxfile.Parse(stub)
	if err != nil {
		return nil, err
	}
	return decoder.WithFirstLogit(parsed), nil
}

// plan returns the checks of a stub, in which all small constants are at hand.
func (v *version) plan(stub []byte) (_ *guard.Plan, err error) {
	m := v.parsed
	if &stub[0] != &m.Bytes()[0] {
		if m, err = onnxfile.Parse(stub); err != nil {
			return nil, err
		}
	}
	if v.checked {
		return guard.Unchecked(m), nil
	}
	return guard.NewPlan(m, cgo.Loaded().APIVersion()), nil
}

// mappings returns the files that v reads, its base's among them.
func (v *version) mappings() []*weightcache.File {
	if v.base == nil {
		return v.files
	}
	return slices.Concat(v.files, v.base.files)
}

// verify returns an error if a file was changed under its mapping.
func (v *version) verify() error {
	for _, f := range v.mappings() {
		if err := f.Verify(); err != nil {
			return err
		}
	}
	return nil
}

// acquire adds a reference, unless the last one is gone.
func (v *version) acquire() bool {
	versions.Lock()
	defer versions.Unlock()
	if v.refs == 0 {
		return false
	}
	v.refs++
	return true
}

func (v *version) release() {
	versions.Lock()
	v.refs--
	last := v.refs == 0
	if last {
		delete(versions.byKey, v.key)
	}
	versions.Unlock()
	if last {
		v.free()
	}
}

func (v *version) free() {
	if v.optimized != nil && v.optimized.version != nil {
		v.optimized.version.release()
	}
	v.packed.free()
	for _, f := range v.files {
		_ = f.Close() // Nothing was written, and nothing can be done about a failure to unmap.
	}
	if v.base != nil {
		v.base.release()
	}
}
