// Package hub gets a model's files from the Hugging Face Hub, or from a folder.
//
// It shares its cache, locks and environment variables with Python's huggingface_hub, so each
// finds what the other has downloaded. Every download is checked against the Hub's checksum, is
// tried again after a passing failure, and continues where it stopped, also in a later process.
package hub

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

// Repo is a repository at one commit, or a folder. It is safe for concurrent use, and holds
// nothing that must be closed.
type Repo struct {
	name   string  // of the repository, or the folder as it was given
	dir    string  // where the files are, or will be
	remote *remote // nil for a folder
}

// Open opens a source, which is a folder or else the name of a repository, such as
// "Xenova/all-MiniLM-L6-v2". A name may end in "@" and a branch, tag or commit. The default is
// the branch main.
//
// A branch or tag costs one request, which fixes the commit that every file then comes from. If
// that request fails, the commit last used is taken from the cache. A full commit hash costs no
// request, and neither does a cached file.
func Open(ctx context.Context, source string, opts Options) (*Repo, error) {
	info, statErr := os.Stat(source)
	if statErr == nil {
		if !info.IsDir() {
			return nil, fmt.Errorf("%s is a file: name the model's folder", source)
		}
		return &Repo{name: source, dir: source}, nil
	}
	name, revision, pinned := strings.Cut(source, "@")
	if !pinned {
		revision = "main"
	}
	if !isRepoName(name) || !isFileName(revision) {
		return nil, fmt.Errorf("%q is neither a folder nor a Hugging Face name such as Xenova/all-MiniLM-L6-v2 or OWNER/NAME@REVISION: %w", source, statErr)
	}
	r, err := openRemote(ctx, name, revision, opts)
	if err != nil {
		return nil, fmt.Errorf("%s is not a folder, and cannot be had from the Hub: %w", source, err)
	}
	return &Repo{name: name, dir: r.cache.snapshot(r.commit, "."), remote: r}, nil
}

// Commit returns the hash of the commit that the files come from, or "" for a folder.
func (r *Repo) Commit() string {
	if r.remote == nil {
		return ""
	}
	return r.remote.commit
}

// String returns a source that opens the same files again: the folder, or NAME@COMMIT.
func (r *Repo) String() string {
	if r.remote == nil {
		return r.name
	}
	return r.name + "@" + r.remote.commit
}

// Files returns the names of all files, sorted, with forward slashes. It downloads none of them.
// Of a folder, it leaves out hidden subfolders such as .git.
//
// A repository's list is requested once and then cached. Without the list or the network, Files
// fails, since the cache may hold only some files. [Repo.File] and [Repo.ONNX] still find those.
func (r *Repo) Files(ctx context.Context) ([]string, error) {
	var names []string
	var err error
	if r.remote == nil {
		names, err = filesIn(r.dir)
	} else {
		names, err = r.remote.files(ctx)
	}
	if err != nil {
		return nil, fmt.Errorf("listing the files of %s: %w", r, err)
	}
	return names, nil
}

// File returns the local path of a file, such as "1_Pooling/config.json", and downloads it first
// if need be. The file must not be changed.
//
// The error matches [fs.ErrNotExist] only if the source is known to have no such file. One that
// merely cannot be fetched gives another error, so an optional file is never skipped by mistake.
func (r *Repo) File(ctx context.Context, name string) (string, error) {
	if !isFileName(name) {
		return "", fmt.Errorf("%q is not the name of a file inside a model's folder, such as onnx/model.onnx", name)
	}
	path := r.path(name)
	var err error
	if r.remote == nil {
		_, err = os.Stat(path)
	} else {
		err = r.remote.fetch(ctx, name)
	}
	if errors.Is(err, fs.ErrNotExist) {
		return "", fmt.Errorf("%s has no %s: %w", r, name, fs.ErrNotExist)
	}
	if err != nil {
		return "", fmt.Errorf("getting %s of %s: %w", name, r, err)
	}
	return path, nil
}

func (r *Repo) path(name string) string { return filepath.Join(r.dir, filepath.FromSlash(name)) }
