//go:build !linux

package session

import (
	"os"
	"path/filepath"
)

// scratchFile returns a path that may be written to.
func scratchFile() (path string, remove func(), err error) {
	dir, err := os.MkdirTemp("", "ortlane-")
	return filepath.Join(dir, "model.onnx"), func() { _ = os.RemoveAll(dir) }, err
}
