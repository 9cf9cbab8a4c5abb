package hub

import (
	"errors"
	"io/fs"
	"path/filepath"
	"testing"

	tm "github.com/ortlane/ortlane/internal/testkit/testmodel"
)

func TestONNXBringsItsExternalData(t *testing.T) {
	model := tm.Tiny().WithExternalData("./data/w.bin", 64)
	data := string(model.Files["./data/w.bin"])
	h := newHub(t, map[string]string{"onnx/model.onnx": string(model.Bytes()), "onnx/data/w.bin": data, "onnx/model.onnx_data": weights})
	path, err := h.open(t, "").ONNX(t.Context(), "")
	must(t, err)
	wantContent(t, filepath.Join(filepath.Dir(path), "data/w.bin"), data)
	h.wantRequests(t, "/resolve/", 2)
	_, err = h.open(t, "@"+commit1).ONNX(t.Context(), "")
	must(t, err)
	h.wantRequests(t, "", 0)
}

func TestBadONNXFiles(t *testing.T) {
	for says, content := range map[string][]byte{
		"outside its folder": tm.Tiny().WithExternalData("../config.json", 64).Bytes(),
		"has no onnx/absent": tm.Tiny().WithExternalData("absent", 64).Bytes(),
		"Git LFS pointer":    []byte("version https://git-lfs.github.com/spec/v1\n"),
	} {
		h := newHub(t, map[string]string{"onnx/model.onnx": string(content), "config.json": "{}"})
		_, err := h.open(t, "").ONNX(t.Context(), "")
		wantError(t, err, "onnx/model.onnx", says)
	}
}

func TestWhichONNXFile(t *testing.T) {
	open := func(names ...string) *Repo {
		files := map[string]string{"model.safetensors": "1"}
		for _, name := range names {
			files[name] = string(tm.Tiny().Bytes())
		}
		return newHub(t, files).open(t, "")
	}
	for _, names := range [][]string{{"model.onnx", "onnx/model.onnx"}, {"onnx/model.onnx", "a.onnx"}, {"only.onnx"}} {
		r := open(names...)
		if path, err := r.ONNX(t.Context(), ""); path != r.path(names[0]) {
			t.Errorf("of %q got %q, %v", names, path, err)
		}
	}
	_, err := open("a.onnx", "b.onnx").ONNX(t.Context(), "")
	wantError(t, err, "name one of a.onnx, b.onnx")
	_, err = open("a.onnx").ONNX(t.Context(), "c.onnx")
	wantError(t, err, "has no c.onnx", "it has a.onnx")
	if !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("%v is no fs.ErrNotExist", err)
	}
	for _, name := range []string{"", "model.onnx"} {
		_, err = open().ONNX(t.Context(), name)
		wantError(t, err, "hf download owner/model", "optimum-cli export onnx")
		if !errors.Is(err, ErrNoONNX) {
			t.Errorf("%v is no ErrNoONNX", err)
		}
	}
}
