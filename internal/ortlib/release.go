package ortlib

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"path/filepath"
	"time"

	"github.com/ortlane/ortlane/internal/download"
)

const (
	releaseURL = "https://github.com/microsoft/onnxruntime/releases/download/v" + Version
	// maxReleaseBytes keeps a faulty server from filling the disk. The checksum then fails.
	maxReleaseBytes = 1 << 30
)

func releaseRoute(b build, pub publication, url string) route {
	return route{"GitHub", func(ctx context.Context, dir string) (archive, error) {
		a := archive{filepath.Join(dir, pub.release), pub.releaseSHA256, b.members("lib/")}
		return a, get(ctx, url+"/"+pub.release, func(body io.Reader) error {
			return writeSynced(a.path, io.LimitReader(body, maxReleaseBytes))
		})
	}}
}

func get(ctx context.Context, url string, read func(body io.Reader) error) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return err
	}
	response, err := download.NewClient(time.Minute).Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("%s answered %s", url, response.Status)
	}
	if err := read(response.Body); err != nil {
		return fmt.Errorf("reading %s: %w", url, err)
	}
	return nil
}
