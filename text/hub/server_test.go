package hub

import (
	"bytes"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"log/slog"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"
)

func TestMain(m *testing.M) {
	for _, variable := range os.Environ() {
		name, _, _ := strings.Cut(variable, "=")
		if strings.HasPrefix(name, "HF_") || strings.HasPrefix(name, "HUGGING") || name == "TRANSFORMERS_OFFLINE" {
			os.Unsetenv(name)
		}
	}
	firstWait = time.Millisecond
	goleak.VerifyTestMain(m)
}

const (
	repoName = "owner/model"
	commit1  = "1111111111111111111111111111111111111111"
	commit2  = "2222222222222222222222222222222222222222"
	// largeBytes is the size from which a file is in LFS, and so on another server.
	largeBytes = 1000
	pageFiles  = 3
)

var weights = strings.Repeat("0123456789abcdef", 1<<13)

// testHub serves one repository as the Hub does, with its large files on a second server.
type testHub struct {
	opts Options

	mu       sync.Mutex
	refs     map[string]string
	commits  map[string]map[string]string
	requests []*http.Request
	fault    func(http.ResponseWriter, *http.Request) (answered bool)
}

func newHub(t *testing.T, files map[string]string) *testHub {
	h := &testHub{refs: map[string]string{"main": commit1}, commits: map[string]map[string]string{commit1: files}}
	serveFile := func(w http.ResponseWriter, r *http.Request) {
		http.ServeContent(w, r, "", time.Time{}, strings.NewReader(h.commits[r.PathValue("commit")][r.PathValue("file")]))
	}
	storage, hub := http.NewServeMux(), http.NewServeMux()
	storage.HandleFunc("/storage/{commit}/{file...}", serveFile)
	storageURL := h.serve(t, storage)
	hub.HandleFunc("/api/models/owner/model/revision/{revision}", h.serveRevision)
	hub.HandleFunc("/api/models/owner/model/tree/{commit}", h.serveTree)
	hub.HandleFunc("/owner/model/resolve/{commit}/{file...}", func(w http.ResponseWriter, r *http.Request) {
		if len(h.commits[r.PathValue("commit")][r.PathValue("file")]) < largeBytes {
			serveFile(w, r)
			return
		}
		_, rest, _ := strings.Cut(r.URL.EscapedPath(), "/resolve/")
		http.Redirect(w, r, storageURL+"/storage/"+rest+"?signature=secret", http.StatusFound)
	})
	h.opts = Options{Endpoint: h.serve(t, hub), Cache: t.TempDir(), Logger: slog.New(slog.DiscardHandler)}
	return h
}

func (h *testHub) serve(t *testing.T, next http.Handler) string {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		h.mu.Lock()
		defer h.mu.Unlock()
		h.requests = append(h.requests, r)
		if h.fault == nil || !h.fault(w, r) {
			next.ServeHTTP(w, r)
		}
	}))
	t.Cleanup(server.Close)
	return server.URL
}

func (h *testHub) serveRevision(w http.ResponseWriter, r *http.Request) {
	commit, ok := h.refs[r.PathValue("revision")]
	if !ok {
		w.Header().Set("X-Error-Code", "RevisionNotFound")
		w.WriteHeader(http.StatusNotFound)
		return
	}
	fmt.Fprintf(w, `{"sha": %q}`, commit)
}

func (h *testHub) serveTree(w http.ResponseWriter, r *http.Request) {
	files, ok := h.commits[r.PathValue("commit")]
	if !ok {
		http.NotFound(w, r)
		return
	}
	first, _ := strconv.Atoi(r.FormValue("cursor"))
	names := slices.Sorted(maps.Keys(files))[first:]
	if len(names) > pageFiles {
		w.Header().Set("Link", fmt.Sprintf(`<http://%s%s?cursor=%d>; rel="next"`, r.Host, r.URL.Path, first+pageFiles))
		names = names[:pageFiles]
	}
	page := []map[string]any{{"type": "directory", "path": "folder"}}
	for _, name := range names {
		content := files[name]
		file := map[string]any{"type": "file", "path": name, "size": len(content), "oid": fmt.Sprintf("%x", sha1.Sum(fmt.Appendf(nil, "blob %d\x00%s", len(content), content)))}
		if len(content) >= largeBytes {
			file["lfs"] = map[string]any{"oid": sha256Of(content), "size": len(content)}
		}
		page = append(page, file)
	}
	_ = json.NewEncoder(w).Encode(page) // the client may have left
}

func sha256Of(content string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(content))) }

// failWith has answer serve the next few requests whose path holds part.
func (h *testHub) failWith(part string, times int, answer http.HandlerFunc) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.fault = func(w http.ResponseWriter, r *http.Request) bool {
		if times == 0 || !strings.Contains(r.URL.Path, part) {
			return false
		}
		times--
		answer(w, r)
		return true
	}
}

const always = -1

func status(code int, headers ...string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		for pair := range slices.Chunk(headers, 2) {
			w.Header().Set(pair[0], pair[1])
		}
		w.WriteHeader(code)
	}
}

func body(content string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, content) }
}

// cutAfter serves weights, and ends the connection after so many bytes.
func cutAfter(size int) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		whole := httptest.NewRecorder()
		http.ServeContent(whole, r, "", time.Time{}, strings.NewReader(weights))
		maps.Copy(w.Header(), whole.Header())
		w.WriteHeader(whole.Code)
		_, _ = w.Write(whole.Body.Next(size)) // the client may have left
	}
}

// taken returns the requests since the last call whose path holds part.
func (h *testHub) taken(part string) []*http.Request {
	h.mu.Lock()
	defer h.mu.Unlock()
	requests := slices.DeleteFunc(h.requests, func(r *http.Request) bool { return !strings.Contains(r.URL.Path, part) })
	h.requests = nil
	return requests
}

func (h *testHub) wantRequests(t *testing.T, part string, want int) {
	t.Helper()
	if got := len(h.taken(part)); got != want {
		t.Errorf("%d requests for %q, want %d", got, part, want)
	}
}

func (h *testHub) open(t *testing.T, suffix string) *Repo {
	t.Helper()
	r, err := Open(t.Context(), repoName+suffix, h.opts)
	must(t, err)
	return r
}

// cached is a path in the repository's part of the cache.
func (h *testHub) cached(name string) string { return h.opts.Cache + "/models--owner--model/" + name }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func put(t *testing.T, path, content string) {
	t.Helper()
	must(t, writeFile(t.Context(), path, strings.NewReader(content)))
}

func wantContent(t *testing.T, path, want string) {
	t.Helper()
	got, err := os.ReadFile(path)
	if err != nil || !bytes.Equal(got, []byte(want)) {
		t.Errorf("%s holds %d bytes, %.40q (%v); want %d, %.40q", path, len(got), got, err, len(want), want)
	}
}

func wantFile(t *testing.T, r *Repo, name, want string) {
	t.Helper()
	path, err := r.File(t.Context(), name)
	must(t, err)
	wantContent(t, path, want)
}

func wantError(t *testing.T, err error, says ...string) {
	t.Helper()
	for _, part := range says {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Errorf("got the error %v, want one with %q", err, part)
		}
	}
}
