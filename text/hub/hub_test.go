package hub

import (
	"errors"
	"io/fs"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func wantMissing(t *testing.T, r *Repo, name string) {
	t.Helper()
	if _, err := r.File(t.Context(), name); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("%s: got %v, want fs.ErrNotExist", name, err)
	}
}

// wantUnavailable checks that a file fails without passing for one that does not exist.
func wantUnavailable(t *testing.T, r *Repo, name string, says ...string) {
	t.Helper()
	_, err := r.File(t.Context(), name)
	wantError(t, err, says...)
	if errors.Is(err, fs.ErrNotExist) {
		t.Errorf("%v passes for a file that does not exist", err)
	}
}

func TestFilesArriveInPythonsLayout(t *testing.T) {
	files := map[string]string{"config.json": "hello\n", "onnx/weights": weights, "empty": "", "a b/100% #1?é.txt": "odd"}
	h := newHub(t, files)
	r := h.open(t, "")
	names, err := r.Files(t.Context())
	if want := slices.Sorted(maps.Keys(files)); err != nil || !slices.Equal(names, want) || r.Commit() != commit1 || r.String() != repoName+"@"+commit1 {
		t.Errorf("%s lists %q, %v; want %q", r, names, err, want)
	}
	for name, content := range files {
		wantFile(t, r, name, content)
	}
	wantMissing(t, r, "modules.json")
	wantContent(t, h.cached("refs/main"), commit1)
	wantContent(t, h.cached("blobs/ce013625030ba8dba906f756967f9e9ca394464a"), "hello\n") // from git hash-object
	if target, err := os.Readlink(h.cached("snapshots/" + commit1 + "/onnx/weights")); target != "../../../blobs/"+sha256Of(weights) {
		t.Errorf("the link leads to %q, %v", target, err)
	}
}

func TestACachedModelCostsAtMostOneRequest(t *testing.T) {
	h := newHub(t, map[string]string{"config.json": "{}"})
	for _, c := range []struct {
		suffix   string
		offline  bool
		requests int
	}{{"", false, 3}, {"", false, 1}, {"@main", false, 1}, {"@" + commit1, false, 0}, {"", true, 0}} {
		h.opts.Offline = c.offline
		r := h.open(t, c.suffix)
		wantFile(t, r, "config.json", "{}")
		wantMissing(t, r, "modules.json")
		h.wantRequests(t, "", c.requests)
	}
}

func TestARevisionStaysAtItsCommit(t *testing.T) {
	h := newHub(t, map[string]string{"a": "old", "b": "old b", "weights": weights})
	h.commits[commit2] = map[string]string{"a": "new", "b": "new b", "weights": weights}
	h.refs["refs/pr/1"] = commit2
	before := h.open(t, "")
	wantFile(t, before, "a", "old")
	wantFile(t, h.open(t, "@refs/pr/1"), "a", "new")
	wantContent(t, h.cached("refs/refs/pr/1"), commit2)

	h.refs["main"] = commit2
	after := h.open(t, "")
	wantFile(t, after, "weights", weights)
	wantFile(t, before, "weights", weights)
	wantFile(t, before, "b", "old b")
	h.wantRequests(t, "/storage/", 1)
	wantContent(t, h.cached("refs/main"), commit2)

	h.opts.Offline = true
	wantUnavailable(t, h.open(t, ""), "b", "HF_HUB_OFFLINE", repoName+"@"+commit1)
}

func TestAFailedRequestFallsBackToTheCache(t *testing.T) {
	t.Setenv("HF_HUB_ETAG_TIMEOUT", "1")
	h := newHub(t, map[string]string{"a": "1"})
	wantFile(t, h.open(t, ""), "a", "1")
	for _, answer := range []http.HandlerFunc{
		status(503), status(429), status(401), body("<html>Sign in to this network"),
		func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() },
	} {
		h.taken("")
		h.failWith("", always, answer)
		wantFile(t, h.open(t, ""), "a", "1")
		h.wantRequests(t, "", 1)
	}
	h.failWith("", always, status(404, "X-Error-Code", "RevisionNotFound"))
	_, err := Open(t.Context(), repoName, h.opts)
	wantError(t, err, "no such branch")
}

// hf_hub_download leaves no list of files.
func TestACacheWithoutAList(t *testing.T) {
	h := newHub(t, nil)
	put(t, h.cached("refs/main"), commit1)
	put(t, h.cached("snapshots/"+commit1+"/config.json"), "{}")
	put(t, h.cached(".no_exist/"+commit1+"/modules.json"), "")
	h.opts.Offline = true
	r := h.open(t, "")
	wantFile(t, r, "config.json", "{}")
	wantMissing(t, r, "modules.json")
	wantUnavailable(t, r, "1_Pooling/config.json", "not in the cache", "hf download "+repoName)
	_, err := r.Files(t.Context())
	wantError(t, err, "HF_HUB_OFFLINE")
	_, err = Open(t.Context(), "owner/other", h.opts)
	wantError(t, err, "not in the cache", "HF_HUB_OFFLINE")
	h.wantRequests(t, "", 0)
}

func TestADamagedCacheIsRepaired(t *testing.T) {
	h := newHub(t, map[string]string{"weights": weights})
	wantFile(t, h.open(t, ""), "weights", weights)
	must(t, os.Remove(h.cached("blobs/"+sha256Of(weights))))
	put(t, h.cached("refs/main"), "../..")
	put(t, h.cached("trees/"+commit1+".json"), `{"format_version": 1, "files": {"weights": {"blob_id": "../x"}}}`)
	wantFile(t, h.open(t, ""), "weights", weights)
	wantContent(t, h.cached("refs/main"), commit1)
}

func TestRefusalsNameTheCure(t *testing.T) {
	for says, answer := range map[string]http.HandlerFunc{
		"set HF_TOKEN":      status(401),
		"accept its terms":  status(403, "X-Error-Code", "GatedRepo"),
		"check the name":    status(404),
		"try later":         status(429, "RateLimit", `"api";r=0;t=3600`),
		"check HF_ENDPOINT": body("<html>"),
	} {
		h := newHub(t, map[string]string{"a": "1"})
		h.failWith("", always, answer)
		_, err := Open(t.Context(), repoName, h.opts)
		wantError(t, err, repoName, says)
		if passing := says == "try later" || says == "check HF_ENDPOINT"; errors.Is(err, ErrNoAccess) == passing {
			t.Errorf("is %v an ErrNoAccess? want %t", err, !passing)
		}
		wantUnavailable(t, h.open(t, "@"+commit1), "a", says)
		h.wantRequests(t, "", 2)
	}
}

func TestNamesFromTheServerStayOutOfPaths(t *testing.T) {
	h := newHub(t, nil)
	h.failWith("/revision/", 1, body(`{"sha": "../../escaped"}`))
	_, err := Open(t.Context(), repoName, h.opts)
	wantError(t, err, "names no commit")

	h.failWith("/tree/", 1, body(`[{"type": "file", "path": "../escaped", "oid": "`+commit1+`"}, {"type": "file", "path": "a", "oid": "../../escaped"},
		{"type": "file", "path": "b", "oid": "`+commit1+`", "lfs": {"oid": "****"}}]`))
	r := h.open(t, "")
	if names, err := r.Files(t.Context()); !slices.Equal(names, []string{"a", "b"}) {
		t.Errorf("got %q, %v", names, err)
	}
	wantUnavailable(t, r, "a", "no valid checksum")
	wantUnavailable(t, r, "b", "gated")
	if written, err := filesIn(filepath.Dir(h.opts.Cache)); len(written) > 0 || err != nil {
		t.Errorf("wrote %q, %v", written, err)
	}
}

func TestBadSourcesAndNames(t *testing.T) {
	h := newHub(t, nil)
	for _, source := range []string{"", "a/b/c", "./absent", "a--b", "a/b..", "../absent", "a/b@", "a/b@../x", "https://example.com/a/b"} {
		_, err := Open(t.Context(), source, h.opts)
		wantError(t, err, "neither a folder nor")
	}
	for _, name := range []string{"", ".", "../x", "/x", `a\b`, "a//b", "a\x00"} {
		wantUnavailable(t, h.open(t, "@"+commit1), name, "not the name of a file")
	}
	h.wantRequests(t, "", 0)
}

func TestAnAcceptedNameStaysInItsFolder(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		name := strings.Join(rapid.SliceOfN(rapid.SampledFrom([]string{"a", ".", "..", "/", `\`, "C:", " "}), 0, 6).Draw(t, "parts"), "")
		if isFileName(name) && filepath.ToSlash(filepath.Join("root", name)) != "root/"+name {
			t.Fatalf("%q is accepted", name)
		}
	})
}

func TestAFolder(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "model@2")
	for _, name := range []string{"onnx/model.onnx", "onnx.txt", ".git/config"} {
		put(t, filepath.Join(dir, name), name)
	}
	r, err := Open(t.Context(), dir, Options{})
	must(t, err)
	if names, err := r.Files(t.Context()); !slices.Equal(names, []string{"onnx.txt", "onnx/model.onnx"}) || r.Commit() != "" {
		t.Errorf("got %q, %v", names, err)
	}
	wantFile(t, r, "onnx.txt", "onnx.txt")
	wantMissing(t, r, "config.json")
	_, err = Open(t.Context(), filepath.Join(dir, "onnx.txt"), Options{})
	wantError(t, err, "name the model's folder")
}
