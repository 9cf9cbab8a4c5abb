package hub

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
)

// remote is a repository at one commit, and its cache.
type remote struct {
	settings
	client         client
	cache          cache
	name, revision string
	commit         string

	tree     atomic.Pointer[tree]
	refSaved sync.Once
}

func openRemote(ctx context.Context, name, revision string, opts Options) (*remote, error) {
	s := opts.settings()
	c, err := newClient(s)
	if err != nil {
		return nil, err
	}
	r := &remote{settings: s, client: c, cache: cacheOf(s.Cache, name), name: name, revision: revision}
	r.commit, err = r.resolve(ctx)
	return r, err
}

// resolve returns the commit that the revision names.
func (r *remote) resolve(ctx context.Context) (string, error) {
	if isSHA1(r.revision) {
		return r.revision, nil
	}
	cached := r.cache.ref(r.revision)
	if cached == "" {
		var commit string
		err := r.client.retry(ctx, func() (err error) {
			commit, err = r.client.commit(ctx, r.name, r.revision)
			return err
		})
		return commit, r.withCure(err)
	}
	brief, cancel := context.WithTimeout(ctx, r.refreshTimeout)
	defer cancel()
	commit, err := r.client.commit(brief, r.name, r.revision)
	if status, ok := errors.AsType[*statusError](err); err == nil || ctx.Err() != nil || ok && status.code == "RevisionNotFound" {
		return commit, err
	}
	if !r.Offline {
		r.Logger.Warn("the Hub gave no news of the model, so using the cached one", "model", r.name, "commit", cached, "error", err)
	}
	return cached, nil
}

func (r *remote) files(ctx context.Context) ([]string, error) {
	files, err := r.loadTree(ctx)
	return slices.Sorted(maps.Keys(files)), r.withCure(err)
}

// fetch puts a file in the commit's snapshot. It returns [fs.ErrNotExist] if the commit has none.
func (r *remote) fetch(ctx context.Context, name string) error {
	if !isFile(r.cache.snapshot(r.commit, name)) {
		if isFile(r.cache.path(".no_exist", r.commit, name)) {
			return fs.ErrNotExist
		}
		files, err := r.loadTree(ctx)
		if err != nil {
			return r.notFetched(name, err)
		}
		file, listed := files[name]
		if !listed {
			return fs.ErrNotExist
		}
		if err := r.store(ctx, name, file); err != nil {
			return r.notFetched(name, err)
		}
	}
	// Python takes a ref without a snapshot for damage, so the ref waits for the first file.
	r.refSaved.Do(func() { r.saveRef(context.WithoutCancel(ctx)) })
	return nil
}

func (r *remote) saveRef(ctx context.Context) {
	if r.revision == r.commit || r.cache.ref(r.revision) == r.commit {
		return
	}
	if err := writeFile(ctx, r.cache.path("refs", r.revision), strings.NewReader(r.commit)); err != nil {
		r.Logger.Warn("could not note the model's commit in the cache", "model", r.name, "error", err)
	}
}

// notFetched explains why a file that may well exist is not at hand.
func (r *remote) notFetched(name string, err error) error {
	if errors.Is(err, fs.ErrNotExist) { // some path of the cache, not the file
		err = errors.New(err.Error())
	}
	err = r.withCure(err)
	if others := r.cache.commitsWith(name); len(others) > 0 {
		return fmt.Errorf("%w\nThe cache has that file of another commit, which is named %s@%s", err, r.name, others[0])
	}
	return err
}

func (r *remote) withCure(err error) error {
	if _, ok := errors.AsType[*fs.PathError](err); ok {
		return fmt.Errorf("%w; HF_HUB_CACHE names another folder for the cache", err)
	}
	if errors.Is(err, errOffline) || isPassing(err) {
		return fmt.Errorf("it is not in the cache, and %w\nWithout a network, run `hf download %s --local-dir FOLDER` elsewhere, copy FOLDER here and name it as the model", err, r.name)
	}
	return err
}
