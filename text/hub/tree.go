package hub

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"regexp"
)

// tree is a commit's files, by name.
type tree map[string]entry

// entry describes a file, in the form of huggingface_hub's trees/COMMIT.json.
type entry struct {
	Size      int64  `json:"size"`
	BlobID    string `json:"blob_id"`
	LFSSHA256 string `json:"lfs_sha256,omitempty"`
	LFSSize   int64  `json:"lfs_size,omitempty"`
	XetHash   string `json:"xet_hash,omitempty"` // only Python uses it
}

// hash is the SHA-256 of a large file's content, or else git's SHA-1 of the blob.
func (e entry) hash() string { return cmp.Or(e.LFSSHA256, e.BlobID) }

// valid is false for a gated repository's large files, whose hashes the Hub hides from strangers.
func (e entry) valid() bool {
	return e.Size >= 0 && (isSHA256(e.LFSSHA256) || e.LFSSHA256 == "" && isSHA1(e.BlobID))
}

func (t tree) valid() bool {
	for name, e := range t {
		if !isFileName(name) || !e.valid() {
			return false
		}
	}
	return len(t) > 0
}

const treeVersion = 1

type treeFile struct {
	Version int  `json:"format_version"`
	Files   tree `json:"files"`
}

// loadTree returns the commit's files: from memory, the cache or the Hub.
func (r *remote) loadTree(ctx context.Context) (tree, error) {
	if known := r.tree.Load(); known != nil {
		return *known, nil
	}
	path := r.cache.path("trees", r.commit+".json")
	files := readTree(path)
	if files == nil {
		var err error
		if files, err = r.client.tree(ctx, r.name, r.commit); err != nil {
			return nil, err
		}
		if err := r.writeTree(ctx, path, files); err != nil {
			r.Logger.Debug("could not cache the list of files", "model", r.name, "error", err)
		}
	}
	r.tree.Store(&files)
	return files, nil
}

// readTree returns nil for a list that is absent, damaged or of another version.
func readTree(path string) tree {
	var saved treeFile
	content, err := os.ReadFile(path)
	if err != nil || json.Unmarshal(content, &saved) != nil || saved.Version != treeVersion || !saved.Files.valid() {
		return nil
	}
	return saved.Files
}

func (r *remote) writeTree(ctx context.Context, path string, files tree) error {
	if !files.valid() {
		return nil // a token may show more next time
	}
	content, err := json.Marshal(treeFile{treeVersion, files})
	if err != nil {
		return err
	}
	// Python takes a repository without this folder for damage.
	if err := os.MkdirAll(r.cache.path("snapshots"), 0o777); err != nil {
		return err
	}
	return writeFile(ctx, path, bytes.NewReader(content))
}

// maxPages ends a list that never would. The Hub puts 1,000 files on a page.
const maxPages = 1000

var nextPage = regexp.MustCompile(`<([^>]*)>\s*;\s*rel="?next\b`)

// tree asks the Hub for a commit's files. It leaves out those whose names are unsafe as paths.
func (c client) tree(ctx context.Context, repo, commit string) (tree, error) {
	files := tree{}
	address := c.address("api/models", repo, "tree", commit)
	address.RawQuery = "recursive=true&expand=false"
	for range maxPages {
		var page []struct {
			Type, Path, OID, XetHash string
			Size                     int64
			LFS                      struct {
				OID  string
				Size int64
			}
		}
		var next []string
		err := c.retry(ctx, func() error {
			header, err := c.getJSON(ctx, address, &page)
			next = nextPage.FindStringSubmatch(header.Get("Link"))
			return err
		})
		if err != nil {
			return nil, err
		}
		for _, f := range page {
			if f.Type == "file" && isFileName(f.Path) {
				files[f.Path] = entry{f.Size, f.OID, f.LFS.OID, f.LFS.Size, f.XetHash}
			}
		}
		if next == nil {
			return files, nil
		}
		if address, err = address.Parse(next[1]); err != nil {
			return nil, err
		}
	}
	return nil, fmt.Errorf("the list of files has more than %d pages", maxPages)
}
