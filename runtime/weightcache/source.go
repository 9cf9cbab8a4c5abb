package weightcache

import (
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"io"
	"os"
	"path/filepath"
	"time"
)

// ErrChanged reports that a file was written to while it was mapped in place or
// being copied.
var ErrChanged = errors.New("the file was changed in place; write a new file and rename it over the old one")

// Map maps the file at path in place. A file is known by its device, inode, size
// and modification time, so one that has been replaced gets a new mapping while
// the users of the old one keep theirs.
//
// Writing to the file changes the mapped bytes, and reading them after it was
// truncated crashes the process. Replace it by rename, or use [Snapshot].
// Windows renames nothing over a mapped file, so there the old one must be renamed first.
func Map(ctx context.Context, path string) (*File, error) {
	return openPath(ctx, path, func(status) origin { return inPlace })
}

// Open is [Map] for a file on a read-only file system, and otherwise [Snapshot]. A read-only
// mount of a file system that can be written elsewhere, such as a container's volume, does not count.
func Open(ctx context.Context, path string) (*File, error) {
	return openPath(ctx, path, func(s status) origin {
		if readOnly(s.device) {
			return inPlace
		}
		return fileCopy
	})
}

// Snapshot maps a private copy of the file at path, so that nothing done to the
// file afterwards has any effect. Snapshots of one version of a file share a copy.
//
// The copy is a reflink where Linux can make one, which takes neither time nor room.
// Otherwise it is an unlinked file in the first of [os.TempDir], /var/tmp and
// [os.UserCacheDir] that is on a disk and has room. Failing that, or if it is
// under 256 KiB, it is held in memory.
func Snapshot(ctx context.Context, path string) (*File, error) {
	return openPath(ctx, path, func(status) origin { return fileCopy })
}

// Copy is like [Snapshot] for the first size bytes of r, which it has finished
// with when it returns. Equal contents share a copy. Errors call the file name.
func Copy(ctx context.Context, name string, r io.ReaderAt, size int64) (*File, error) {
	if size < 0 {
		return nil, fmt.Errorf("copying %s: its size, %d, is negative", name, size)
	}
	src := content{r, size}
	var hash maphash.Hash
	hash.SetSeed(contentSeed)
	if err := src.writeTo(ctx, &hash); err != nil {
		return nil, fmt.Errorf("copying %s: %w", name, err)
	}
	f, err := acquire(ctx, name, key{origin: contentCopy, identity: identity{size: size}, hash: hash.Sum64()}, src)
	if err != nil {
		return nil, fmt.Errorf("copying %s: %w", name, err)
	}
	return f, nil
}

var contentSeed = maphash.MakeSeed()

// identity is one version of one file.
type identity struct {
	device, inode  uint64
	size, modified int64
}

// status is what the file system says of an open file.
type status struct {
	identity
	// changed is when anything about the file last changed. Unlike the
	// modification time, cp -p cannot set it back.
	changed int64
}

// settled reports whether a write from now on is sure to give another status. One
// within the same tick of the file system's clock does not.
func (s status) settled() bool {
	tick := 50 * time.Millisecond
	if s.changed%int64(time.Second) == 0 {
		tick = 2 * time.Second
	}
	return time.Since(time.Unix(0, s.changed)) > tick
}

func openPath(ctx context.Context, path string, choose func(status) origin) (*File, error) {
	// Look first, because opening a pipe would block.
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	if info.IsDir() {
		return nil, fmt.Errorf("%s is a folder, not a file", path)
	}
	if !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s is not a regular file, so it cannot be mapped", path)
	}
	file, err := openShared(path)
	if err != nil {
		return nil, err
	}
	src := &diskFile{file: file}
	defer src.close()
	if src.status, err = statusOf(file); err != nil {
		return nil, fmt.Errorf("mapping %s: %w", path, err)
	}
	src.origin = choose(src.status)
	f, err := acquire(ctx, path, key{origin: src.origin, identity: src.identity}, src)
	if err != nil {
		return nil, fmt.Errorf("mapping %s: %w", path, err)
	}
	return f, nil
}

// diskFile is an open file as the source of a mapping.
type diskFile struct {
	file *os.File // nil once a mapping owns it
	status
	origin origin
}

func (d *diskFile) close() {
	if d.file != nil {
		_ = d.file.Close() // It was only read.
	}
}

func (d *diskFile) load(ctx context.Context) (*mapping, error) {
	if d.origin == inPlace {
		m, err := mapFile(d.file, d.size)
		if err == nil {
			m.file, d.file = d.file, nil
		}
		return m, err
	}
	settled := d.settled()
	m, err := d.snapshot(ctx)
	if err != nil {
		return nil, err
	}
	if err := unchanged(d.file, d.identity); err != nil {
		return nil, errors.Join(err, m.unmap())
	}
	if settled {
		m.copyOf = d.status
	}
	return m, nil
}

func (d *diskFile) snapshot(ctx context.Context) (*mapping, error) {
	if d.size >= smallCopy {
		// A reflink must lie on the file's own file system.
		for _, folder := range append(copyFolders(), filepath.Dir(d.file.Name())) {
			if clone, err := reflink(d.file, folder); err == nil {
				defer clone.Close() // The mapping keeps the content.
				return mapFile(clone, d.size)
			}
		}
	}
	return content{d.file, d.size}.load(ctx)
}

// matches compares the bytes where the status leaves any doubt, since a snapshot
// that is wrongly reused would serve the old weights for ever.
func (d *diskFile) matches(ctx context.Context, m *mapping) (bool, error) {
	if d.origin == inPlace || m.copyOf == d.status {
		return true, nil
	}
	settled := d.settled()
	same, err := content{d.file, d.size}.matches(ctx, m)
	if same && settled {
		m.copyOf = d.status
	}
	return same, err
}

func unchanged(file *os.File, was identity) error {
	now, err := statusOf(file)
	if err == nil && (now.size != was.size || now.modified != was.modified) {
		return ErrChanged
	}
	return err
}
