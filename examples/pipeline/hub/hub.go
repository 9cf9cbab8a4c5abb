// Package hub fetches files from the Hugging Face Hub into the cache that Python's
// huggingface_hub uses, so that either finds what the other downloaded.
//
// It is part of an example, not of ortlane's API, and may change: copy it.
package hub

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

// ErrNotFound means that the Hub or a folder has no such file, or that the Hub will not show it.
var ErrNotFound = errors.New("not found")

// Client fetches files. Make one with [FromEnv].
type Client struct {
	Endpoint string
	Cache    string
	Token    string
	Offline  bool
	Patience time.Duration // how long a connection may be silent
	// Progress, if set, is called as a file arrives. total is -1 if unknown.
	Progress func(file string, done, total int64)
}

// File is [Client.File] with the settings of [FromEnv].
func File(ctx context.Context, model, file string) (string, error) {
	return FromEnv().File(ctx, model, file)
}

// FromEnv returns a client set up by the variables that huggingface_hub reads: HF_HOME,
// HF_HUB_CACHE, HF_ENDPOINT, HF_HUB_OFFLINE, HF_TOKEN, HF_TOKEN_PATH, HF_HUB_DISABLE_IMPLICIT_TOKEN,
// HF_HUB_DOWNLOAD_TIMEOUT, XDG_CACHE_HOME and their older names.
func FromEnv() Client {
	home := cmp.Or(pathVariable("HF_HOME"), filepath.Join(cmp.Or(pathVariable("XDG_CACHE_HOME"), expandHome("~/.cache")), "huggingface"))
	c := Client{
		Endpoint: strings.TrimRight(cmp.Or(os.Getenv("HF_ENDPOINT"), "https://huggingface.co"), "/"),
		Cache:    cmp.Or(pathVariable("HF_HUB_CACHE"), pathVariable("HUGGINGFACE_HUB_CACHE"), filepath.Join(home, "hub")),
		Offline:  isTrue(cmp.Or(os.Getenv("HF_HUB_OFFLINE"), os.Getenv("TRANSFORMERS_OFFLINE"))),
		Patience: 30 * time.Second,
	}
	if seconds, err := strconv.ParseInt(os.Getenv("HF_HUB_DOWNLOAD_TIMEOUT"), 10, 32); err == nil && seconds > 0 {
		c.Patience = time.Duration(seconds) * time.Second
	}
	if !isTrue(os.Getenv("HF_HUB_DISABLE_IMPLICIT_TOKEN")) {
		saved, _ := os.ReadFile(cmp.Or(pathVariable("HF_TOKEN_PATH"), filepath.Join(home, "token"))) // absent unless logged in
		c.Token = strings.TrimSpace(cmp.Or(os.Getenv("HF_TOKEN"), os.Getenv("HUGGING_FACE_HUB_TOKEN"), string(saved)))
	}
	return c
}

var repoName = regexp.MustCompile(`^(\w[\w.-]*/)?\w[\w.-]*$`)

// File returns the local path of one of a model's files, such as "onnx/model.onnx". model is a
// folder, or the name of a repository, such as "Xenova/all-MiniLM-L6-v2".
//
// A file in the cache is returned without using the network. Once one of a repository's files
// is cached, the others come from the same commit, so that a tokenizer matches its model.
func (c Client) File(ctx context.Context, model, file string) (string, error) {
	if !fs.ValidPath(file) || !filepath.IsLocal(file) {
		return "", fmt.Errorf("%q is not a path inside a model's folder", file)
	}
	if info, err := os.Stat(model); err == nil {
		if !info.IsDir() {
			return "", fmt.Errorf("%s is a file: name the model's folder", model)
		}
		path := filepath.Join(model, filepath.FromSlash(file))
		if !exists(path) {
			return "", fmt.Errorf("%s: %w", path, ErrNotFound)
		}
		return path, nil
	}
	if !repoName.MatchString(model) || strings.Contains(model, "--") {
		return "", fmt.Errorf("%q is neither a folder nor a Hugging Face name such as Xenova/all-MiniLM-L6-v2", model)
	}

	r := repo{cache: c.Cache, name: model}
	commit := r.cachedCommit()
	if path := r.snapshot(commit, file); commit != "" && exists(path) {
		return path, nil
	}
	err := errors.New("HF_HUB_OFFLINE is set")
	if !c.Offline {
		var path string
		if path, err = c.download(ctx, r, commit, file); err == nil {
			return path, nil
		}
	}
	if ctx.Err() != nil || errors.Is(err, ErrNotFound) {
		return "", fmt.Errorf("fetching %s of %s: %w", file, model, cmp.Or(ctx.Err(), err))
	}
	return "", fmt.Errorf("%s of %s is not in the cache, and cannot be fetched: %w\n"+
		"Download %s elsewhere, save it as FOLDER/%s, and name FOLDER as the model; or run `hf download %s %s` there and copy its cache to %s",
		file, model, err, c.url(model, "main", file), file, model, file, c.Cache)
}

func isTrue(value string) bool {
	return slices.Contains([]string{"1", "ON", "YES", "TRUE"}, strings.ToUpper(value))
}

func pathVariable(name string) string { return expandHome(os.Getenv(name)) }

func expandHome(path string) string {
	if home, err := os.UserHomeDir(); err == nil && (path == "~" || strings.HasPrefix(path, "~/")) {
		return filepath.Join(home, path[1:])
	}
	return path
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
