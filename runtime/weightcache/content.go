package weightcache

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/ortlane/ortlane/runtime/internal/sysmem"
)

const (
	// smallCopy is the size below which a copy is not worth a file.
	smallCopy = 256 << 10
	// chunkSize is how much is read between looks at the context.
	chunkSize = 256 << 10
)

// content is bytes as the source of a private copy.
type content struct {
	r    io.ReaderAt
	size int64
}

// copyFolders lists where copies may be kept, best first.
func copyFolders() []string {
	folders := append([]string{os.TempDir()}, systemTempFolders...)
	if cache, err := os.UserCacheDir(); err == nil {
		folders = append(folders, cache)
	}
	return folders
}

func (c content) load(ctx context.Context) (*mapping, error) { return c.copyTo(ctx, copyFolders()) }

// copyTo keeps the copy in the first of folders that takes it, or else in memory.
func (c content) copyTo(ctx context.Context, folders []string) (*mapping, error) {
	if c.size == 0 {
		return &mapping{}, nil
	}
	if c.size >= smallCopy {
		for _, folder := range folders {
			// A folder may be read-only or full. An error of the source recurs below.
			if m, err := c.copyToDisk(ctx, folder); err == nil {
				return m, nil
			}
		}
	}
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	// The system would grant the memory, and end the process as it is filled.
	if c.size > int64(sysmem.Limit()/2) {
		return nil, fmt.Errorf("there is no room on disk for a copy of its %d bytes, which are over half of the memory; "+
			"point TMPDIR at a disk with room, or map the file in place", c.size)
	}
	m, err := mapMemory(c.size)
	if err != nil {
		return nil, fmt.Errorf("no room on disk or in memory for a copy of %d bytes: %w", c.size, err)
	}
	if err = c.writeTo(ctx, bytes.NewBuffer(m.data[:0])); err == nil {
		err = m.protect()
	}
	if err != nil {
		return nil, errors.Join(err, m.unmap())
	}
	return m, nil
}

func (c content) copyToDisk(ctx context.Context, folder string) (*mapping, error) {
	if !onDisk(folder) {
		return nil, errors.ErrUnsupported
	}
	file, err := createUnlinked(folder)
	if err != nil {
		return nil, err
	}
	defer file.Close() // The mapping keeps the content.
	if err := errors.Join(c.writeTo(ctx, sparseWriter{file}), file.Truncate(c.size)); err != nil {
		return nil, err
	}
	return mapFile(file, c.size)
}

// sparseWriter leaves holes for zeros, so that the copy of a sparse file takes no more room than it does.
type sparseWriter struct{ file *os.File }

func (w sparseWriter) Write(p []byte) (int, error) {
	if len(p) == 0 || p[0] != 0 || !bytes.Equal(p[1:], p[:len(p)-1]) {
		return w.file.Write(p)
	}
	_, err := w.file.Seek(int64(len(p)), io.SeekCurrent)
	return len(p), err
}

func (c content) matches(ctx context.Context, m *mapping) (bool, error) {
	defer m.trim()
	err := c.writeTo(ctx, &comparer{m.data})
	if errors.Is(err, errStale) {
		return false, nil
	}
	return err == nil, err
}

func (c content) writeTo(ctx context.Context, w io.Writer) error {
	buffer := make([]byte, min(c.size, chunkSize))
	for offset := int64(0); offset < c.size; offset += chunkSize {
		if err := ctx.Err(); err != nil {
			return err
		}
		chunk := buffer[:min(c.size-offset, chunkSize)]
		if n, err := c.r.ReadAt(chunk, offset); n < len(chunk) {
			return fmt.Errorf("could read only %d of its %d bytes: %w", offset+int64(n), c.size, err)
		}
		if _, err := w.Write(chunk); err != nil {
			return err
		}
	}
	return nil
}

// comparer is a writer that accepts only the bytes that it expects.
type comparer struct{ rest []byte }

func (c *comparer) Write(p []byte) (int, error) {
	var same bool
	c.rest, same = bytes.CutPrefix(c.rest, p)
	if !same {
		return 0, errStale
	}
	return len(p), nil
}
