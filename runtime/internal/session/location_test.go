package session

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// hubCache is a folder laid out as huggingface_hub 2.8 does it with its shared store of blobs.
type hubCache string

const (
	hubSnapshot = "models--o--m/snapshots/751bff37182d3f1213fa05d7196b954e230abad9/onnx/"
	hubMarker   = "blobs/.huggingface-shared-blobs"
)

func newHubCache(t *testing.T) hubCache {
	c := hubCache(filepath.Join(t.TempDir(), "hub"))
	c.write(t, hubMarker, []byte("1\n"))
	return c
}

func (c hubCache) path(name string) string { return filepath.Join(string(c), name) }

func (c hubCache) write(t *testing.T, name string, content []byte) {
	must(t, os.MkdirAll(filepath.Dir(c.path(name)), 0o700))
	writeFile(t, c.path(name), content)
}

func (c hubCache) link(t *testing.T, name, target string) {
	dir := filepath.Dir(c.path(name))
	rel, err := filepath.Rel(dir, c.path(target))
	must(t, err)
	must(t, os.MkdirAll(dir, 0o700))
	must(t, os.Symlink(rel, c.path(name)))
}

// add puts a file in the snapshot, with a hash that repeats digit.
func (c hubCache) add(t *testing.T, name, digit string, shared bool, content []byte) {
	hash := strings.Repeat(digit, 64)
	blob, stored := "models--o--m/blobs/"+hash, "blobs/"+hash[:2]+"/"+hash
	if shared {
		c.write(t, stored, content)
		c.link(t, blob, stored)
	} else {
		c.write(t, blob, content)
	}
	c.link(t, hubSnapshot+name, blob)
}

func TestExternalDataInASharedBlobStore(t *testing.T) {
	inline, x, want := mlp(t, 1)
	model := inline.WithExternalData("model.onnx_data", 64)
	for _, shared := range []struct{ model, data bool }{{true, true}, {false, true}, {true, false}} {
		c := newHubCache(t)
		c.add(t, "model.onnx", "a", shared.model, model.Bytes())
		c.add(t, "model.onnx_data", "b", shared.data, model.Files["model.onnx_data"])
		c.link(t, "../linked", ".")
		c.link(t, "../mine/model.onnx", hubSnapshot+"model.onnx")
		c.link(t, "../mine/model.onnx_data", hubSnapshot+"model.onnx_data")
		for _, src := range []Source{
			{Path: c.path(hubSnapshot + "model.onnx")},
			{Path: c.path("../linked/" + hubSnapshot + "model.onnx")},
			{Path: c.path("../mine/model.onnx")},
			{Bytes: model.Bytes(), Dir: c.path(hubSnapshot)},
		} {
			answers(t, start(t, open(t, src, WeightOptions{})), want, x)
		}
	}
}

func TestASharedBlobStoreOpensNoOtherFile(t *testing.T) {
	inline, _, _ := mlp(t, 1)
	model, hash := inline.WithExternalData("data", 64), strings.Repeat("b", 64)
	blob := "blobs/bb/" + hash
	for name, tc := range map[string]struct {
		folder, data string
		change       func(*testing.T, hubCache)
	}{
		"the token beside the cache": {folder: hubSnapshot, data: "../token"},
		"no blob":                    {folder: hubSnapshot, data: "blobs/bb/notes"},
		"a model beside the cache":   {folder: "../mine/", data: blob},
		"a model in no repository":   {folder: "mine/", data: blob},
		"another cache": {folder: hubSnapshot, data: "../other/" + blob, change: func(t *testing.T, c hubCache) {
			c.write(t, "../other/"+hubMarker, []byte("1\n"))
		}},
		"no store": {folder: hubSnapshot, data: blob, change: func(t *testing.T, c hubCache) {
			must(t, os.Remove(c.path(hubMarker)))
		}},
		"a store that leads out": {folder: hubSnapshot, data: blob, change: func(t *testing.T, c hubCache) {
			must(t, os.Rename(c.path("blobs/bb"), c.path("../outside")))
			c.link(t, "blobs/bb", "../outside")
		}},
	} {
		t.Run(name, func(t *testing.T) {
			c := newHubCache(t)
			c.write(t, tc.folder+"model.onnx", model.Bytes())
			c.write(t, tc.data, model.Files["data"])
			c.link(t, tc.folder+"data", tc.data)
			if tc.change != nil {
				tc.change(t, c)
			}
			wantError(t, openError(t, Source{Path: c.path(tc.folder + "model.onnx")}), "leaves the model's folder")
		})
	}
}
