package session

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"os"

	"github.com/ortlane/ortlane/bindings/cgo"
	"github.com/ortlane/ortlane/internal/onnxfile"
	"github.com/ortlane/ortlane/runtime/weightcache"
)

// fromORTFormat has ORT write a model of its own format as ONNX, so that its graph can be read and guarded.
// It returns nil for a model that has a graph without nodes, whose outputs ORT does not write.
func fromORTFormat(ctx context.Context, file *weightcache.File, customOpLibraries []string) (*weightcache.File, error) {
	env, err := cgo.Loaded().NewEnv(slog.New(slog.DiscardHandler))
	if err != nil {
		return nil, err
	}
	defer env.Close()
	path, remove, err := scratchFile()
	if err != nil {
		return nil, fmt.Errorf("reading an .ort file needs a temporary file: %w", err)
	}
	defer remove()
	saver, err := env.NewSessionFromBytes(ctx, file.Bytes(), cgo.SessionOptions{
		IntraOpThreads: 1, Optimization: cgo.OptimizeNone, OptimizedModelPath: path, CustomOpLibraries: customOpLibraries, DisableCPUArena: true,
		Config: map[string]string{"session.save_model_format": "ONNX", "session.disable_prepacking": "1"},
	})
	if err != nil {
		return nil, err
	}
	saver.Close()
	saved, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	m, err := onnxfile.Parse(saved)
	if err != nil {
		return nil, fmt.Errorf("ORT's conversion of the .ort file: %w", err)
	}
	for g := range m.Graphs() {
		if len(g.Outputs) == 0 {
			return nil, nil
		}
	}
	named := m.WithGraphNames()
	return weightcache.Copy(ctx, file.Name(), bytes.NewReader(named), int64(len(named)))
}
