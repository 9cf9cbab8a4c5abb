package hub

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"github.com/gofrs/flock"

	"github.com/ortlane/ortlane/x/atomicfile"
)

// repo is a repository's part of the cache. It keeps each file's content in blobs/HASH, links
// to that from snapshots/COMMIT/FILE, and names the commit in refs/main.
type repo struct{ cache, name string }

// hashName matches a SHA-1 or SHA-256. Whatever else a server sends must not become a file name.
var hashName = regexp.MustCompile(`^[0-9a-f]{40}([0-9a-f]{24})?$`)

func (r repo) folder() string { return "models--" + strings.ReplaceAll(r.name, "/", "--") }

func (r repo) path(parts ...string) string {
	return filepath.Join(r.cache, r.folder(), filepath.Join(parts...))
}

func (r repo) snapshot(commit, file string) string {
	return r.path("snapshots", commit, filepath.FromSlash(file))
}

func (r repo) cachedCommit() string {
	ref, _ := os.ReadFile(r.path("refs", "main")) // absent before the first download
	if commit := strings.TrimSpace(string(ref)); hashName.MatchString(commit) {
		return commit
	}
	return ""
}

func (r repo) setCommit(commit string) error {
	if r.cachedCommit() == commit {
		return nil
	}
	return writeAtomically(r.path("refs", "main"), func(file *os.File) error {
		_, err := file.WriteString(commit)
		return err
	})
}

// lock takes the lock that huggingface_hub takes to download a blob.
func (r repo) lock(ctx context.Context, hash string) (*flock.Flock, error) {
	dir := filepath.Join(r.cache, ".locks", r.folder())
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return nil, err
	}
	lock := flock.New(filepath.Join(dir, hash+".lock"), flock.SetPermissions(0o664))
	_, err := lock.TryLockContext(ctx, 50*time.Millisecond)
	return lock, err
}

func link(blob, snapshot string) error {
	if err := os.MkdirAll(filepath.Dir(snapshot), 0o755); err != nil {
		return err
	}
	target, err := filepath.Rel(filepath.Dir(snapshot), blob)
	if err != nil {
		return err
	}
	if os.Symlink(target, snapshot) == nil || exists(snapshot) {
		return nil
	}
	return os.Rename(blob, snapshot) // Windows lets few users make links
}

func writeAtomically(path string, write func(*os.File) error) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	file, err := atomicfile.Replace(path, 0o644) // readable in a shared cache
	if err != nil {
		return err
	}
	if err = write(file.File); err == nil {
		err = file.Commit(context.Background()) // what is whole is worth keeping, also after a cancellation
	}
	return errors.Join(err, file.Discard())
}
