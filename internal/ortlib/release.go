package ortlib

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"path/filepath"
	"strings"
	"time"
)

const releaseListing = "https://api.github.com/repos/microsoft/onnxruntime/releases/tags/v" + Version

// asset is a file of a GitHub release.
type asset struct {
	Name   string `json:"name"`
	URL    string `json:"browser_download_url"`
	Size   int64  `json:"size"`
	Digest string `json:"digest"` // "sha256:" and hexadecimal digits
}

func releaseRoute(b build, pub publication, listing string) route {
	return route{"GitHub", func(ctx context.Context, dir string) (archive, error) {
		found, err := findAsset(ctx, listing, pub.release)
		if err != nil {
			return archive{}, err
		}
		digest, ok := strings.CutPrefix(found.Digest, "sha256:")
		if !ok {
			return archive{}, fmt.Errorf("%s gives no SHA-256 for %s", listing, found.Name)
		}
		a := archive{filepath.Join(dir, pub.release), digest, b.members("lib/")}
		return a, get(ctx, found.URL, func(body io.Reader) error {
			return writeSynced(a.path, io.LimitReader(body, found.Size))
		})
	}}
}

func findAsset(ctx context.Context, listing, name string) (asset, error) {
	var release struct {
		Assets []asset `json:"assets"`
	}
	err := get(ctx, listing, func(body io.Reader) error {
		return json.NewDecoder(io.LimitReader(body, 16<<20)).Decode(&release)
	})
	if err != nil {
		return asset{}, err
	}
	for _, a := range release.Assets {
		if a.Name == name {
			return a, nil
		}
	}
	return asset{}, fmt.Errorf("%s lists no %s", listing, name)
}

func get(ctx context.Context, url string, read func(body io.Reader) error) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return err
	}
	response, err := newHTTPClient(time.Minute).Do(request)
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
