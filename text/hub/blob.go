package hub

import (
	"context"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"

	"github.com/ortlane/ortlane/internal/download"
)

// store puts a listed file in the commit's snapshot, and downloads it unless its blob is cached.
func (r *remote) store(ctx context.Context, name string, e entry) error {
	if !e.valid() {
		return errors.New("the Hub gives no valid checksum for it; perhaps " + gatedCure)
	}
	blob, snapshot := r.cache.path("blobs", e.hash()), r.cache.snapshot(r.commit, name)
	if r.Offline && !isFile(blob) {
		return errOffline
	}
	lock, err := download.Lock(ctx, r.cache.lock(e.hash()), func() {
		r.Logger.Info("waiting for another download of the same file", "model", r.name, "file", name)
	})
	if err != nil {
		return err
	}
	defer lock.Close()
	if isFile(snapshot) {
		return nil
	}
	isNew := !isFile(blob)
	if isNew {
		if err := r.downloadBlob(ctx, blob, name, e); err != nil {
			return err
		}
	}
	if err := os.MkdirAll(filepath.Dir(snapshot), 0o777); err != nil {
		return err
	}
	switch {
	case r.symlinks && link(blob, snapshot) == nil, isFile(snapshot): // the latter was a link to a deleted blob
		return nil
	case isNew: // Windows lets few users make links
		return os.Rename(blob, snapshot)
	default: // other snapshots may link to the blob
		return copyFile(ctx, snapshot, blob)
	}
}

// loggedBytes is the size from which a download is worth telling of.
const loggedBytes = 1 << 20

// downloadBlob needs the blob's lock, which makes it safe to continue another process's partial file.
func (r *remote) downloadBlob(ctx context.Context, blob, name string, e entry) error {
	level := slog.LevelDebug
	if e.Size >= loggedBytes {
		level = slog.LevelInfo
	}
	r.Logger.Log(ctx, level, "downloading from the Hub", "model", r.name, "file", name, "bytes", e.Size)
	if err := os.MkdirAll(filepath.Dir(blob), 0o777); err != nil {
		return err
	}
	file, err := os.OpenFile(blob+".incomplete", os.O_RDWR|os.O_CREATE, 0o666)
	if err != nil {
		return err
	}
	t := transfer{
		client:   r.client,
		address:  r.client.address(r.name, "resolve", r.commit, (&url.URL{Path: name}).EscapedPath()),
		entry:    e,
		file:     file,
		progress: func(done int64) { r.Progress(name, done, e.Size) },
	}
	if err := errors.Join(t.run(ctx), file.Sync(), file.Close()); err != nil {
		if t.done == 0 {
			os.Remove(file.Name())
		}
		return err
	}
	return os.Rename(file.Name(), blob)
}

var errChecksum = errors.New("the download does not match the Hub's checksum; try again, and check any proxy or mirror")

// transfer fills a partial file.
type transfer struct {
	client   client
	address  *url.URL
	entry    entry
	file     *os.File
	done     int64 // the file's size
	progress func(done int64)
}

// run leaves the file whole and checked, or else fit to be continued.
func (t *transfer) run(ctx context.Context) (err error) {
	if t.done, err = t.file.Seek(0, io.SeekEnd); err != nil {
		return err
	}
	inherited := t.done > 0
	if err := t.complete(ctx); err != nil {
		return err
	}
	if err = t.verify(); !errors.Is(err, errChecksum) {
		return err
	}
	if err := t.restart(); err != nil {
		return err
	}
	if inherited { // the damage may have been in the old part
		return t.run(ctx)
	}
	return err
}

// complete requests the rest of the file. A try that gets further than any before is no failure.
func (t *transfer) complete(ctx context.Context) error {
	for t.done < t.entry.Size {
		before := t.done
		err := t.client.retry(ctx, func() error {
			err := t.request(ctx)
			if t.done > before && isPassing(err) {
				return nil
			}
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (t *transfer) request(ctx context.Context) error {
	response, err := t.client.get(ctx, t.address, t.done)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	host := response.Request.URL.Host
	if response.StatusCode == http.StatusOK { // the server sends the whole file
		if err := t.restart(); err != nil {
			return err
		}
	} else if !strings.HasPrefix(response.Header.Get("Content-Range"), fmt.Sprintf("bytes %d-", t.done)) {
		return errors.Join(fmt.Errorf("%s sent another part of the file than was asked for; try again", host), t.restart())
	}
	t.progress(t.done)
	_, err = io.CopyN(t, response.Body, t.entry.Size-t.done)
	if _, onDisk := errors.AsType[*fs.PathError](err); err == nil || onDisk {
		return err
	}
	return &connectionError{host, fmt.Errorf("after %d of %d bytes: %w", t.done, t.entry.Size, err)}
}

func (t *transfer) Write(p []byte) (int, error) {
	n, err := t.file.WriteAt(p, t.done)
	t.done += int64(n)
	t.progress(t.done)
	return n, err
}

func (t *transfer) restart() error {
	t.done = 0
	return t.file.Truncate(0)
}

func (t *transfer) verify() error {
	hash := sha256.New()
	if t.entry.LFSSHA256 == "" {
		hash = sha1.New()
		fmt.Fprintf(hash, "blob %d\x00", t.done)
	}
	if _, err := io.Copy(hash, io.NewSectionReader(t.file, 0, t.done)); err != nil {
		return err
	}
	if hex.EncodeToString(hash.Sum(nil)) != t.entry.hash() {
		return errChecksum
	}
	return nil
}
