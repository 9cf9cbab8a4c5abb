package hub

import (
	"cmp"
	"context"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"strconv"
	"strings"
	"time"
)

var errSilent = fmt.Errorf("the server was silent for longer than HF_HUB_DOWNLOAD_TIMEOUT: %w", os.ErrDeadlineExceeded)

// remoteFile is what the Hub says of a file before it is downloaded.
type remoteFile struct {
	commit string
	hash   string // SHA-256 of a large file's content, or else git's SHA-1 of the blob
	size   int64  // -1 if unknown
}

func (c Client) url(model, revision, file string) string {
	return c.Endpoint + (&url.URL{Path: "/" + model + "/resolve/" + revision + "/" + file}).EscapedPath()
}

func (c Client) download(ctx context.Context, r repo, commit, file string) (string, error) {
	address := c.url(r.name, cmp.Or(commit, "main"), file)
	remote, err := c.describe(ctx, address)
	if commit != "" && errors.Is(err, ErrNotFound) { // the file is newer than the cached commit
		return c.download(ctx, r, "", file)
	}
	if err != nil {
		return "", err
	}
	lock, err := r.lock(ctx, remote.hash)
	if err != nil {
		return "", err
	}
	defer lock.Close()

	blob, snapshot := r.path("blobs", remote.hash), r.snapshot(remote.commit, file)
	if !exists(snapshot) && !exists(blob) {
		err := writeAtomically(blob, func(to *os.File) error { return c.copy(ctx, to, address, file, remote) })
		if err != nil {
			return "", err
		}
	}
	if err := link(blob, snapshot); err != nil {
		return "", err
	}
	return snapshot, r.setCommit(remote.commit)
}

func (c Client) describe(ctx context.Context, address string) (remoteFile, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, c.Patience, errSilent)
	defer cancel()
	response, err := c.request(ctx, http.MethodHead, address)
	if err != nil {
		return remoteFile{}, err
	}
	defer response.Body.Close()
	header := response.Header
	remote := remoteFile{
		commit: header.Get("X-Repo-Commit"),
		hash:   strings.Trim(strings.TrimPrefix(cmp.Or(header.Get("X-Linked-Etag"), header.Get("ETag")), "W/"), `"`),
		size:   -1,
	}
	if size, err := strconv.ParseInt(header.Get("X-Linked-Size"), 10, 64); err == nil {
		remote.size = size
	} else if response.StatusCode == http.StatusOK {
		remote.size = response.ContentLength
	}
	if !hashName.MatchString(remote.commit) || !hashName.MatchString(remote.hash) {
		return remoteFile{}, fmt.Errorf("%s gave no commit and checksum, as the Hub would: check HF_ENDPOINT and any proxy", address)
	}
	return remote, nil
}

func (c Client) copy(ctx context.Context, to *os.File, address, file string, remote remoteFile) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	silence := time.AfterFunc(c.Patience, func() { cancel(errSilent) })
	defer silence.Stop()
	response, err := c.request(ctx, http.MethodGet, address)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	size, err := io.Copy(&counter{to: to, report: func(done int64) {
		silence.Reset(c.Patience)
		if c.Progress != nil {
			c.Progress(file, done, remote.size)
		}
	}}, response.Body)
	if err != nil {
		return err
	}
	hash := sha256.New()
	if len(remote.hash) == 2*sha1.Size {
		hash = sha1.New()
		fmt.Fprintf(hash, "blob %d\x00", size)
	}
	if _, err := io.Copy(hash, io.NewSectionReader(to, 0, size)); err != nil {
		return err
	}
	if got := hex.EncodeToString(hash.Sum(nil)); got != remote.hash {
		return fmt.Errorf("the download has checksum %s, want %s", got, remote.hash)
	}
	return nil
}

func (c Client) request(ctx context.Context, method, address string) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, method, address, nil)
	if err != nil {
		return nil, err
	}
	request.Header.Set("Accept-Encoding", "identity") // or the size would be the compressed one
	if c.Token != "" {
		request.Header.Set("Authorization", "Bearer "+c.Token)
	}
	client := http.Client{Transport: &http.Transport{Proxy: http.ProxyFromEnvironment, DisableKeepAlives: true}}
	client.CheckRedirect = func(next *http.Request, via []*http.Request) error {
		if len(via) >= 10 {
			return errors.New("too many redirects")
		}
		if next.URL.Host != request.URL.Host {
			next.Header.Del("Authorization") // the token is for the Hub, not its storage
		}
		if method == http.MethodHead && next.Response.Header.Get("X-Linked-Etag") != "" {
			return http.ErrUseLastResponse // the storage knows neither commit nor checksum
		}
		return nil
	}
	response, err := client.Do(request)
	if err != nil || response.StatusCode < http.StatusBadRequest {
		return response, err
	}
	response.Body.Close()
	switch response.StatusCode {
	case http.StatusUnauthorized, http.StatusForbidden, http.StatusNotFound:
		return nil, fmt.Errorf("%w: %s answered %s; check the name, and set HF_TOKEN if the model is private or gated", ErrNotFound, address, response.Status)
	}
	return nil, fmt.Errorf("%s answered %s", address, response.Status)
}

type counter struct {
	to     io.Writer
	done   int64
	report func(done int64)
}

func (c *counter) Write(p []byte) (int, error) {
	n, err := c.to.Write(p)
	c.done += int64(n)
	c.report(c.done)
	return n, err
}
