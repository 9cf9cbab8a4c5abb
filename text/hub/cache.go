package hub

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/ortlane/ortlane/x/atomicfile"
)

// cache is one repository's part of huggingface_hub's cache:
//
//	refs/REVISION          the commit that a branch or tag last named
//	trees/COMMIT.json      the commit's files
//	blobs/HASH             a file's content
//	snapshots/COMMIT/FILE  a link to that, or the content itself where there are no links
//	.no_exist/COMMIT/FILE  Python's note that the commit has no such file
type cache struct{ root, folder string }

func cacheOf(root, repo string) cache {
	return cache{root, "models--" + strings.ReplaceAll(repo, "/", "--")}
}

func (c cache) path(parts ...string) string {
	return filepath.Join(c.root, c.folder, filepath.Join(parts...))
}

func (c cache) snapshot(commit, name string) string { return c.path("snapshots", commit, name) }

func (c cache) lock(hash string) string {
	return filepath.Join(c.root, ".locks", c.folder, hash+".lock")
}

// ref returns the commit that a revision last named, or "".
func (c cache) ref(revision string) string {
	content, _ := os.ReadFile(c.path("refs", revision)) // absent before the first download
	if commit := strings.TrimSpace(string(content)); isSHA1(commit) {
		return commit
	}
	return ""
}

// commitsWith returns the cached commits that hold a file.
func (c cache) commitsWith(name string) []string {
	var commits []string
	snapshots, _ := os.ReadDir(c.path("snapshots")) // absent before the first download
	for _, s := range snapshots {
		if isFile(c.snapshot(s.Name(), name)) {
			commits = append(commits, s.Name())
		}
	}
	return commits
}

func link(blob, snapshot string) error {
	target, err := filepath.Rel(filepath.Dir(snapshot), blob)
	if err != nil {
		return err
	}
	return os.Symlink(target, snapshot)
}

func copyFile(ctx context.Context, to, from string) error {
	source, err := os.Open(from)
	if err != nil {
		return err
	}
	defer source.Close()
	return writeFile(ctx, to, source)
}

func writeFile(ctx context.Context, path string, content io.Reader) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
		return err
	}
	file, err := atomicfile.Create(path)
	if err != nil {
		return err
	}
	if _, err = io.Copy(file, content); err == nil {
		err = file.Commit(ctx)
	}
	return errors.Join(err, file.Discard())
}

func isFile(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().IsRegular()
}

func filesIn(dir string) ([]string, error) {
	var names []string
	err := fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && name != "." && strings.HasPrefix(entry.Name(), "."):
			return fs.SkipDir
		case isFile(filepath.Join(dir, name)):
			names = append(names, name)
		}
		return nil
	})
	slices.Sort(names)
	return names, err
}
