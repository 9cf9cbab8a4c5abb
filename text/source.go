package text

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/ortlane/ortlane/internal/onnxfile"
	"github.com/ortlane/ortlane/runtime"
	"github.com/ortlane/ortlane/runtime/tensor"
	"github.com/ortlane/ortlane/runtime/weightcache"
	"github.com/ortlane/ortlane/text/hub"
	"github.com/ortlane/ortlane/text/tokenizer"
)

// files is a folder or repository that holds settings.
type files struct{ *hub.Repo }

// readJSON decodes a file into v, which it leaves alone if the file is known not to exist.
func (f files) readJSON(ctx context.Context, name string, v any) (found bool, _ error) {
	content, err := f.read(ctx, name)
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	if err != nil {
		return false, err
	}
	if err := json.Unmarshal(bytes.TrimPrefix(content, []byte("\uFEFF")), v); err != nil {
		return false, fmt.Errorf("%s of %s is not valid: %w", name, f, err)
	}
	return true, nil
}

func (f files) read(ctx context.Context, name string) ([]byte, error) {
	path, err := f.File(ctx, name)
	if err != nil {
		return nil, err
	}
	return os.ReadFile(path)
}

// source is a model's files, with the two that every model needs at hand.
type source struct {
	files
	hub       hub.Options
	model     runtime.ModelConfig // the user's, with a name
	onnx      string              // the ONNX file's path
	tokenizer *tokenizer.Tokenizer
}

// openSource opens a folder or repository, and gets its ONNX file and tokenizer.
func openSource(ctx context.Context, rt *runtime.Runtime, name string, cfg Config) (*source, error) {
	s := &source{hub: cfg.Hub, model: cfg.Model}
	s.hub.Logger = cmp.Or(s.hub.Logger, rt.Logger())
	var err error
	if s.Repo, err = hub.Open(ctx, name, s.hub); err != nil {
		return nil, err
	}
	if s.model.Name == "" {
		s.model.Name = s.freeName(rt, name)
	}
	if s.onnx, err = s.ONNX(ctx, cfg.File); err != nil {
		return nil, err
	}
	path, err := s.File(ctx, "tokenizer.json")
	if err != nil {
		return nil, err
	}
	s.tokenizer, err = tokenizer.Load(path)
	return s, err
}

// freeName returns the last part of the source's name, with a number if rt has a model of that name.
func (s *source) freeName(rt *runtime.Runtime, source string) string {
	if s.Commit() != "" {
		source, _, _ = strings.Cut(source, "@")
	} else if folder, err := filepath.Abs(source); err == nil {
		source = folder
	}
	stem := strings.ToValidUTF8(filepath.Base(source), "\uFFFD")
	name := stem
	for n := 2; slices.ContainsFunc(rt.Models(), func(m *runtime.Model) bool { return m.Name() == name }); n++ {
		name = fmt.Sprintf("%s-%d", stem, n)
	}
	return name
}

// signature returns the inputs that a request must have, and the outputs, without loading the model.
func (s *source) signature(ctx context.Context) (inputs, outputs []tensor.Spec, _ error) {
	file, err := weightcache.Map(ctx, s.onnx)
	if err != nil {
		return nil, nil, err
	}
	defer file.Close()
	model, err := onnxfile.Parse(file.Bytes())
	if err != nil {
		return nil, nil, fmt.Errorf("%s: %w", s.onnx, err)
	}
	inputs = slices.DeleteFunc(model.Graph.Inputs, func(input tensor.Spec) bool {
		return input.Optional || slices.ContainsFunc(model.Graph.Initializers, func(t *onnxfile.Tensor) bool { return t.Name == input.Name })
	})
	return inputs, model.Graph.Outputs, nil
}

// findOutput returns the name of an output that the user allows: the first of the usual names that
// there is, or else the first output of that rank, or else "".
func (s *source) findOutput(outputs []tensor.Spec, rank int, usual ...string) (name string) {
	for _, o := range outputs {
		if s.model.Outputs != nil && !slices.Contains(s.model.Outputs, o.Name) {
			continue
		}
		if slices.Contains(usual, o.Name) {
			return o.Name
		}
		if name == "" && len(o.Shape) == rank {
			name = o.Name
		}
	}
	return name
}
