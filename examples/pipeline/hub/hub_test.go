package hub

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	firstCommit = "1111111111111111111111111111111111111111"
	laterCommit = "2222222222222222222222222222222222222222"
	smallText   = "hello\n"
	smallHash   = "ce013625030ba8dba906f756967f9e9ca394464a" // from git hash-object
	largeText   = "weights"
)

// fakeHub serves small files itself, and sends requests for large ones to a second server.
type fakeHub struct {
	Client
	main      atomic.Value
	downloads atomic.Int32
}

func newFakeHub(t *testing.T) *fakeHub {
	h := &fakeHub{}
	h.main.Store(firstCommit)
	storage := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "" {
			t.Error("the token was sent to the storage")
		}
		h.downloads.Add(1)
		fmt.Fprint(w, largeText)
	}))
	t.Cleanup(storage.Close)
	mux := http.NewServeMux()
	mux.HandleFunc("/old/name/{rest...}", func(w http.ResponseWriter, r *http.Request) {
		http.Redirect(w, r, "/org/model/"+r.PathValue("rest"), http.StatusTemporaryRedirect)
	})
	mux.HandleFunc("/org/model/resolve/{revision}/{file...}", func(w http.ResponseWriter, r *http.Request) {
		commit := strings.Replace(r.PathValue("revision"), "main", h.main.Load().(string), 1)
		w.Header().Set("X-Repo-Commit", commit)
		w.Header().Set("ETag", `W/"`+smallHash+`"`)
		switch file := r.PathValue("file"); {
		case r.Header.Get("Authorization") != "Bearer secret":
			w.WriteHeader(http.StatusUnauthorized)
		case file == "small.txt", file == "new.txt" && commit == laterCommit:
			fmt.Fprint(w, smallText)
		case file == "damaged.txt":
			fmt.Fprint(w, "jello\n")
		case file == "unmarked.txt":
			w.Header().Set("ETag", "v1")
		case file == "stalled.txt":
			fmt.Fprint(w, smallText[:1])
			if r.Method == http.MethodGet {
				_ = http.NewResponseController(w).Flush()
				<-r.Context().Done()
			}
		case file == "silent.txt":
			<-r.Context().Done()
		case file == "onnx/large.bin":
			w.Header().Set("X-Linked-Etag", fmt.Sprintf(`"%x"`, sha256.Sum256([]byte(largeText))))
			w.Header().Set("X-Linked-Size", fmt.Sprint(len(largeText)))
			http.Redirect(w, r, storage.URL, http.StatusFound)
		default:
			http.NotFound(w, r)
		}
	})
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	h.Client = Client{Endpoint: server.URL, Cache: t.TempDir(), Token: "secret", Patience: time.Minute}
	return h
}

func (h *fakeHub) expect(t *testing.T, model, file, commit, content string) {
	t.Helper()
	path, err := h.File(t.Context(), model, file)
	want := filepath.Join(h.Cache, "models--"+strings.ReplaceAll(model, "/", "--"), "snapshots", commit, file)
	if got, _ := os.ReadFile(path); err != nil || path != want || string(got) != content {
		t.Errorf("got %s holding %q, %v; want %s holding %q", path, got, err, want, content)
	}
}

func TestDownloadsOnceAndThenWorksOffline(t *testing.T) {
	h := newFakeHub(t)
	var callers sync.WaitGroup
	for range 4 {
		callers.Go(func() { h.expect(t, "org/model", "onnx/large.bin", firstCommit, largeText) })
	}
	callers.Wait()
	if n := h.downloads.Load(); n != 1 {
		t.Errorf("%d downloads, want 1", n)
	}
	h.expect(t, "old/name", "small.txt", firstCommit, smallText)

	h.Offline = true
	h.expect(t, "org/model", "onnx/large.bin", firstCommit, largeText)
	_, err := h.File(t.Context(), "org/model", "small.txt")
	for _, want := range []string{"HF_HUB_OFFLINE", h.Endpoint + "/org/model/resolve/main/small.txt", h.Cache} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want it to name %s", err, want)
		}
	}
}

func TestStaysOnOneCommitWhileItCan(t *testing.T) {
	h := newFakeHub(t)
	h.expect(t, "org/model", "small.txt", firstCommit, smallText)
	h.main.Store(laterCommit)
	h.expect(t, "org/model", "onnx/large.bin", firstCommit, largeText)
	h.expect(t, "org/model", "new.txt", laterCommit, smallText)
}

func TestFailuresLeaveNoFile(t *testing.T) {
	h := newFakeHub(t)
	for _, c := range []struct{ model, file, want string }{
		{"org/model", "damaged.txt", "checksum"},
		{"org/model", "unmarked.txt", "HF_ENDPOINT"},
		{"org/model", "absent.txt", "404"},
		{"org/model", "../small.txt", "not a path inside"},
		{"./no/such/folder", "small.txt", "neither a folder nor"},
		{t.TempDir(), "small.txt", "not found"},
		{"hub.go", "small.txt", "is a file"},
	} {
		if _, err := h.File(t.Context(), c.model, c.file); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s of %s: got %v, want an error with %q", c.file, c.model, err, c.want)
		}
	}
	h.Patience = 20 * time.Millisecond
	if _, err := h.File(t.Context(), "org/model", "silent.txt"); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Errorf("from a silent server, got %v", err)
	}
	if left, _ := filepath.Glob(filepath.Join(h.Cache, "models--*", "*", "*")); len(left) > 0 {
		t.Errorf("left behind: %v", left)
	}
	h.Patience = 200 * time.Millisecond
	if _, err := h.File(t.Context(), "org/model", "stalled.txt"); !errors.Is(err, errSilent) {
		t.Errorf("from a server that stops midway, got %v", err)
	}
}

func TestFromEnv(t *testing.T) {
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "HF_") || strings.HasPrefix(name, "HUGGING") || name == "TRANSFORMERS_OFFLINE" {
			t.Setenv(name, "")
		}
	}
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, "token"), []byte("saved\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	for _, step := range []struct {
		name, value string
		holds       func(Client) bool
	}{
		{"XDG_CACHE_HOME", dir, func(c Client) bool { return c.Cache == filepath.Join(dir, "huggingface", "hub") && c.Token == "" }},
		{"HF_HOME", dir, func(c Client) bool { return c.Cache == filepath.Join(dir, "hub") && c.Token == "saved" }},
		{"HF_HUB_CACHE", dir, func(c Client) bool { return c.Cache == dir }},
		{"HF_TOKEN", "given", func(c Client) bool { return c.Token == "given" }},
		{"HF_HUB_DISABLE_IMPLICIT_TOKEN", "1", func(c Client) bool { return c.Token == "" }},
		{"HF_ENDPOINT", "http://localhost/", func(c Client) bool { return c.Endpoint == "http://localhost" }},
		{"HF_HUB_OFFLINE", "0", func(c Client) bool { return !c.Offline }},
		{"HF_HUB_OFFLINE", "true", func(c Client) bool { return c.Offline }},
		{"HF_HUB_DOWNLOAD_TIMEOUT", "7", func(c Client) bool { return c.Patience == 7*time.Second }},
	} {
		t.Setenv(step.name, step.value)
		if c := FromEnv(); !step.holds(c) {
			t.Errorf("after %s=%s, got %+v", step.name, step.value, c)
		}
	}
}
