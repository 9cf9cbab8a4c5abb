package hub

import (
	"context"
	"errors"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gofrs/flock"
)

func weightsHub(t *testing.T) *testHub {
	return newHub(t, map[string]string{"weights": weights, "copy": weights, "small": "1"})
}

func (h *testHub) wantRanges(t *testing.T, want ...string) {
	t.Helper()
	var got []string
	for _, r := range h.taken("/storage/") {
		got = append(got, r.Header.Get("Range"))
	}
	if !slices.Equal(got, want) {
		t.Errorf("asked for the ranges %q, want %q", got, want)
	}
}

func TestADownloadContinuesAsLongAsItAdvances(t *testing.T) {
	h := weightsHub(t)
	h.failWith("/storage/", always, cutAfter(16384))
	var shown []int64
	h.opts.Progress = func(file string, done, total int64) {
		if file == "weights" && total == int64(len(weights)) {
			shown = append(shown, done)
		}
	}
	wantFile(t, h.open(t, ""), "weights", weights)
	h.wantRanges(t, "", "bytes=16384-", "bytes=32768-", "bytes=49152-", "bytes=65536-", "bytes=81920-", "bytes=98304-", "bytes=114688-")
	if !slices.IsSorted(shown) || !slices.Contains(shown, 0) || !slices.Contains(shown, int64(len(weights))) {
		t.Errorf("the progress was %v", shown)
	}
}

func TestACancelledDownloadIsContinuedLater(t *testing.T) {
	h := weightsHub(t)
	ctx, cancel := context.WithCancel(t.Context())
	h.failWith("/storage/", 1, cutAfter(100))
	h.opts.Progress = func(_ string, done, _ int64) {
		if done == 100 {
			cancel()
		}
	}
	if _, err := h.open(t, "").File(ctx, "weights"); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
	wantFile(t, h.open(t, ""), "weights", weights)
	h.wantRanges(t, "", "bytes=100-")
}

func TestWhatAnotherProcessLeft(t *testing.T) {
	for name, c := range map[string]struct {
		partial string
		answer  http.HandlerFunc
		ranges  []string
	}{
		"whole":         {partial: weights},
		"too long":      {partial: weights + "x", ranges: []string{""}},
		"damaged":       {partial: "xx", ranges: []string{"bytes=2-", ""}},
		"range ignored": {partial: weights[:2], answer: body(weights), ranges: []string{"bytes=2-"}},
	} {
		t.Run(name, func(t *testing.T) {
			h := weightsHub(t)
			put(t, h.cached("blobs/"+sha256Of(weights)+".incomplete"), c.partial)
			if c.answer != nil {
				h.failWith("/storage/", always, c.answer)
			}
			wantFile(t, h.open(t, ""), "weights", weights)
			h.wantRanges(t, c.ranges...)
		})
	}
}

func TestAWrongDownloadNeverEntersTheCache(t *testing.T) {
	h := weightsHub(t)
	r := h.open(t, "")
	h.failWith("/resolve/", always, body(strings.ToUpper(weights)+"and more"))
	wantUnavailable(t, r, "weights", "checksum")
	wantUnavailable(t, r, "small", "checksum")
	h.failWith("/resolve/", always, status(http.StatusPartialContent, "Content-Range", "bytes 5-9/10"))
	wantUnavailable(t, r, "weights", "another part")
	if left, err := os.ReadDir(h.cached("blobs")); len(left) > 0 || err != nil {
		t.Errorf("left %v, %v", left, err)
	}
	h.failWith("", 0, nil)
	wantFile(t, r, "weights", weights)
}

func TestPassingFailuresAreRetried(t *testing.T) {
	hangUp := func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }
	for _, part := range []string{"/revision/", "/tree/", "/storage/"} {
		for _, answer := range []http.HandlerFunc{status(429), status(503), hangUp} {
			h := weightsHub(t)
			h.failWith(part, maxRetries, answer)
			wantFile(t, h.open(t, ""), "weights", weights)
		}
	}
	h := weightsHub(t)
	h.failWith("/storage/", always, hangUp)
	_, err := h.open(t, "").File(t.Context(), "weights")
	h.wantRequests(t, "/storage/", maxRetries+1)
	if err == nil || strings.Contains(err.Error(), "secret") {
		t.Errorf("got %v, want an error without the signed address", err)
	}
}

func TestAServerThatNeverGetsFurtherIsGivenUp(t *testing.T) {
	h := weightsHub(t)
	h.failWith("/storage/", always, body(weights[:100]))
	wantUnavailable(t, h.open(t, ""), "weights", "after 100 of 131072 bytes")
}

func TestASilentConnectionIsReplaced(t *testing.T) {
	t.Setenv("HF_HUB_DOWNLOAD_TIMEOUT", "1")
	h := weightsHub(t)
	h.failWith("/storage/", 1, func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() })
	wantFile(t, h.open(t, ""), "weights", weights)
}

func TestTheServerSetsTheWait(t *testing.T) {
	c, err := newClient(weightsHub(t).opts.settings())
	must(t, err)
	for _, header := range []http.Header{{"Retry-After": {"40"}}, {"Ratelimit": {`"api";r=0;t=40`}}} {
		synctest.Test(t, func(t *testing.T) {
			start := time.Now()
			err := c.retry(t.Context(), func() error {
				return newStatusError(&http.Response{StatusCode: http.StatusTooManyRequests, Header: header, Request: &http.Request{URL: c.endpoint}})
			})
			if waited := time.Since(start); err == nil || waited != maxRetries*40*time.Second {
				t.Errorf("%v: waited %v, and got %v", header, waited, err)
			}
		})
	}
}

func TestTheTokenGoesToTheHubAlone(t *testing.T) {
	h := weightsHub(t)
	h.opts.Token = "hf_token\n"
	wantFile(t, h.open(t, ""), "weights", weights)
	want := map[bool]string{false: "Bearer hf_token", true: ""}
	for _, r := range h.taken("") {
		if got := r.Header.Get("Authorization"); got != want[strings.HasPrefix(r.URL.Path, "/storage/")] {
			t.Errorf("%s got the token %q", r.URL, got)
		}
	}
}

func TestCallersShareOneDownload(t *testing.T) {
	h := weightsHub(t)
	shared := h.open(t, "")
	var callers sync.WaitGroup
	for _, r := range []*Repo{shared, shared, shared, h.open(t, ""), h.open(t, "")} {
		callers.Go(func() { wantFile(t, r, "weights", weights) })
	}
	callers.Wait()
	h.wantRequests(t, "/storage/", 1)
}

func TestPythonsLockIsHonoured(t *testing.T) {
	h := weightsHub(t)
	path := h.opts.Cache + "/.locks/models--owner--model/" + sha256Of(weights) + ".lock"
	put(t, path, "")
	lock := flock.New(path)
	must(t, lock.Lock())
	defer lock.Close()
	r := h.open(t, "")
	wantFile(t, r, "small", "1")
	ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	if _, err := r.File(ctx, "weights"); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("got %v", err)
	}
	h.wantRequests(t, "/storage/", 0)
}

func TestWithoutSymlinks(t *testing.T) {
	h := weightsHub(t)
	linked := h.open(t, "")
	wantFile(t, linked, "weights", weights)
	t.Setenv("HF_HUB_DISABLE_SYMLINKS", "1")
	for name, content := range map[string]string{"copy": weights, "small": "1"} {
		wantFile(t, h.open(t, ""), name, content)
		if info, err := os.Lstat(linked.path(name)); err != nil || !info.Mode().IsRegular() {
			t.Errorf("%s is no plain file: %v", name, err)
		}
	}
	wantContent(t, linked.path("weights"), weights)
	h.wantRequests(t, "/storage/", 1)
}
