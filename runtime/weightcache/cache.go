// Package weightcache maps files of model weights read-only, once for the whole
// process, however many goroutines ask and by whichever path. It is pure Go, and
// safe for concurrent use.
//
// [Map] maps a file in place, so processes share its pages, but it must then be
// replaced only by rename. [Snapshot] and [Copy] map a private copy, which
// nothing can change, and [Open] copies only a file that could be written to. Each
// returns a [File], and the last Close unmaps.
//
// A file is known by its device, inode, size and modification time, so every path and link to it gives
// one mapping. A write to a file that is mapped in place goes unnoticed if it keeps both size and time.
//
// # Snapshots
//
// A snapshot is a copy in an unlinked file, which goes with its last user or with the process. Users of
// the same version of a file share one, as do users of equal bytes. On Linux it is a reflink where the
// file system has them, as XFS and Btrfs do, which takes neither time nor room. Otherwise it is made in
// the first of $TMPDIR (or /tmp), /var/tmp and the user's cache folder that is writable, has room and is
// not a tmpfs. Where there is no such folder it is held in memory, as one under 256 KiB always is, and a
// file above half of the memory is refused. [ReadStats] shows how much is held so.
//
// On Linux, [Open] maps a file in place if its file system is local and itself read-only, as a squashfs
// image or a disk that is mounted with "ro" is. A container's read-only volume does not count, since its
// host can still write to it, and nor does a network share.
package weightcache

import (
	"context"
	"errors"
	"sync/atomic"

	"github.com/puzpuzpuz/xsync/v3"
	"golang.org/x/sync/semaphore"

	"github.com/ortlane/ortlane/runtime/internal/catch"
)

// origin says what a mapping was made from.
type origin uint8

const (
	inPlace origin = iota
	fileCopy
	contentCopy
)

// key names what an entry holds: a version of a file, or content by size and hash.
type key struct {
	origin origin
	identity
	hash uint64
}

// entry is one mapping, or the place held for one that is being made.
type entry struct {
	key  key
	refs int                 // changed only inside entries.Compute for key, so a lookup never meets a dying entry
	turn *semaphore.Weighted // held to make or check the mapping, which is too slow for Compute
	*mapping
}

var (
	entries = xsync.NewMapOf[key, *entry]()

	files, copies              atomic.Int64
	bytesMapped, bytesInMemory atomic.Int64
	hits, misses, references   atomic.Int64
	lastID                     atomic.Uint64
)

// Stats describes the cache. Its fields are read one by one, so they may not
// agree while files are being opened or closed.
type Stats struct {
	Files         int64 // mappings now held
	Copies        int64 // those of them that come from Snapshot or Copy
	BytesMapped   int64 // the size of all the mappings
	BytesInMemory int64 // the part of it that is copies with no disk behind them
	References    int64 // Files not yet closed
	Hits          int64 // requests so far that found their mapping
	Misses        int64 // requests so far that made it
}

// ReadStats returns the statistics of the process's cache.
func ReadStats() Stats {
	return Stats{
		Files: files.Load(), Copies: copies.Load(), BytesMapped: bytesMapped.Load(), BytesInMemory: bytesInMemory.Load(),
		References: references.Load(), Hits: hits.Load(), Misses: misses.Load(),
	}
}

// source makes the mapping for a key, or tells whether an existing one will do.
type source interface {
	load(ctx context.Context) (*mapping, error)
	matches(ctx context.Context, m *mapping) (bool, error)
}

var errStale = errors.New("the mapping holds other content")

func acquire(ctx context.Context, name string, k key, src source) (*File, error) {
	for ctx.Err() == nil {
		e, _ := entries.Compute(k, func(e *entry, found bool) (*entry, bool) {
			if !found {
				e = &entry{key: k, turn: semaphore.NewWeighted(1)}
			}
			e.refs++
			return e, false
		})
		err := catch.Error(func() error { return e.fill(ctx, src) }) // The source may be a user's reader.
		if err == nil {
			references.Add(1)
			return &File{name: name, entry: e}, nil
		}
		if releaseErr := e.release(errors.Is(err, errStale)); releaseErr != nil || !errors.Is(err, errStale) {
			return nil, errors.Join(err, releaseErr)
		}
	}
	return nil, ctx.Err()
}

// fill makes e's mapping unless it exists. Callers take turns, so that one's
// failure or cancellation is not another's.
func (e *entry) fill(ctx context.Context, src source) error {
	if err := e.turn.Acquire(ctx, 1); err != nil {
		return err
	}
	defer e.turn.Release(1)
	if e.mapping != nil {
		switch same, err := src.matches(ctx, e.mapping); {
		case err != nil:
			return err
		case !same:
			return errStale
		}
		hits.Add(1)
		return nil
	}
	m, err := src.load(ctx)
	if err != nil {
		return err
	}
	m.id = lastID.Add(1)
	e.mapping = m
	e.count(+1)
	misses.Add(1)
	return nil
}

// release drops a reference. A stale entry leaves the cache, but stays mapped for its users.
func (e *entry) release(stale bool) error {
	var last bool
	entries.Compute(e.key, func(current *entry, found bool) (*entry, bool) {
		e.refs--
		last = e.refs == 0
		return current, !found || current == e && (last || stale)
	})
	if !last || e.mapping == nil {
		return nil
	}
	e.count(-1)
	return e.unmap()
}

func (e *entry) count(sign int64) {
	files.Add(sign)
	if e.key.origin != inPlace {
		copies.Add(sign)
	}
	bytesMapped.Add(sign * int64(len(e.data)))
	if e.inMemory {
		bytesInMemory.Add(sign * int64(len(e.data)))
	}
}
