package hub

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/ortlane/ortlane/internal/onnxfile"
	"github.com/ortlane/ortlane/runtime/weightcache"
)

// ErrNoONNX means that a source has no ONNX file at all. The error says how to export one.
var ErrNoONNX = errors.New("no ONNX file")

// usualNames are where exporters put a model at full precision.
var usualNames = []string{"model.onnx", "onnx/model.onnx"}

// ONNX is [Repo.File] for an ONNX model: it also gets the files that hold the model's external
// data. An empty name stands for model.onnx, onnx/model.onnx, or else the only ONNX file.
func (r *Repo) ONNX(ctx context.Context, name string) (string, error) {
	if name == "" {
		var err error
		if name, err = r.defaultONNX(ctx); err != nil {
			return "", err
		}
	}
	model, err := r.File(ctx, name)
	if errors.Is(err, fs.ErrNotExist) {
		return "", r.withChoices(ctx, err)
	}
	if err != nil || r.remote == nil {
		return model, err
	}
	locations, err := externalData(ctx, model)
	if err != nil {
		return "", fmt.Errorf("reading %s of %s: %w", name, r, err)
	}
	for _, location := range locations {
		if !filepath.IsLocal(location) {
			return "", fmt.Errorf("%s of %s keeps data at %q, which is outside its folder", name, r, location)
		}
		if _, err := r.File(ctx, path.Join(path.Dir(name), location)); err != nil {
			return "", fmt.Errorf("the external data of %s: %w", name, err)
		}
	}
	return model, nil
}

func (r *Repo) defaultONNX(ctx context.Context) (string, error) {
	for _, name := range usualNames {
		if isFile(r.path(name)) { // this needs no list, which the cache may lack
			return name, nil
		}
	}
	names, err := r.onnxFiles(ctx)
	if err != nil {
		return "", err
	}
	for _, name := range usualNames {
		if slices.Contains(names, name) {
			return name, nil
		}
	}
	if len(names) > 1 {
		return "", fmt.Errorf("%s has several ONNX files; name one of %s", r, strings.Join(names, ", "))
	}
	return names[0], nil
}

// withChoices adds the ONNX files that there are to the error for one that is missing.
func (r *Repo) withChoices(ctx context.Context, missing error) error {
	names, err := r.onnxFiles(ctx)
	if err != nil {
		return errors.Join(missing, err)
	}
	return fmt.Errorf("%w; it has %s", missing, strings.Join(names, ", "))
}

// onnxFiles returns at least one name.
func (r *Repo) onnxFiles(ctx context.Context) ([]string, error) {
	names, err := r.Files(ctx)
	if err != nil {
		return nil, err
	}
	names = slices.DeleteFunc(names, func(name string) bool { return !strings.EqualFold(path.Ext(name), ".onnx") })
	if len(names) == 0 {
		return nil, fmt.Errorf("%s has %w. %s", r.name, ErrNoONNX, r.howToExport())
	}
	return names, nil
}

// howToExport keeps the model's own settings beside the export, which leaves most of them out.
func (r *Repo) howToExport() string {
	folder, download := "FOLDER", ""
	if r.remote != nil {
		folder = path.Base(r.name)
		download = fmt.Sprintf("  hf download %s --revision %s --local-dir %s\n", r.name, r.remote.commit, folder)
	}
	return fmt.Sprintf(`Export one into the model's folder, here %[1]s, and name that as the model:
  pip install "optimum-onnx[onnxruntime]"
%[2]s  optimum-cli export onnx --library transformers --task TASK --model %[1]s %[1]s/onnx
TASK is feature-extraction to embed, text-classification to rerank, or text-generation-with-past to generate`, folder, download)
}

// externalData returns the locations that a model names, without reading its weights.
func externalData(ctx context.Context, model string) ([]string, error) {
	file, err := weightcache.Map(ctx, model)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	if onnxfile.IsORTFormat(file.Bytes()) {
		return nil, nil
	}
	parsed, err := onnxfile.Parse(file.Bytes())
	if err != nil {
		return nil, err
	}
	var locations []string
	for t := range parsed.Tensors() {
		if t.Storage == onnxfile.External {
			locations = append(locations, t.Location)
		}
	}
	slices.Sort(locations)
	return slices.Compact(locations), nil
}
