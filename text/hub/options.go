package hub

import (
	"cmp"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"
)

// Options says where the Hub and the cache are. The zero value follows the environment, as
// huggingface_hub does.
//
// Three more variables have no field. HF_HUB_DOWNLOAD_TIMEOUT is the seconds that a connection may
// be silent (default 30). HF_HUB_ETAG_TIMEOUT is the seconds to wait for news of a branch that is
// already cached (default 3). HF_HUB_DISABLE_SYMLINKS stores plain files in place of links, as
// happens by itself where links cannot be made.
type Options struct {
	// Endpoint is the Hub's address. The default is HF_ENDPOINT, or else https://huggingface.co.
	Endpoint string
	// Cache is the cache's folder. The default is HF_HUB_CACHE, or else HF_HOME/hub. HF_HOME
	// defaults to huggingface in XDG_CACHE_HOME or ~/.cache.
	Cache string
	// Token opens private and gated repositories. It is sent to the endpoint's own scheme, host and
	// port alone. The default is HF_TOKEN, or else the file that `hf auth login` wrote (HF_TOKEN_PATH,
	// or HF_HOME/token). There is no default if Endpoint or HF_HUB_DISABLE_IMPLICIT_TOKEN is set.
	Token string
	// Offline forbids all requests, as HF_HUB_OFFLINE does.
	Offline bool
	// Progress, if set, is called as a file arrives, with the bytes so far and in all. It runs on the
	// goroutine that asked for the file. HF_HUB_DISABLE_PROGRESS_BARS turns it off.
	Progress func(file string, done, total int64)
	// Logger hears of large downloads, waits and failed requests. The default is [slog.Default].
	Logger *slog.Logger
}

// settings are Options with the defaults filled in.
type settings struct {
	Options
	silenceTimeout time.Duration
	refreshTimeout time.Duration
	symlinks       bool
}

func (o Options) settings() settings {
	home := cmp.Or(envPath("HF_HOME"), filepath.Join(cmp.Or(envPath("XDG_CACHE_HOME"), expandHome("~/.cache")), "huggingface"))
	if o.Token == "" && o.Endpoint == "" && !envBool("HF_HUB_DISABLE_IMPLICIT_TOKEN") {
		saved, _ := os.ReadFile(cmp.Or(envPath("HF_TOKEN_PATH"), filepath.Join(home, "token"))) // absent unless logged in
		o.Token = cmp.Or(os.Getenv("HF_TOKEN"), os.Getenv("HUGGING_FACE_HUB_TOKEN"), string(saved))
	}
	o.Token = strings.TrimSpace(o.Token)
	o.Endpoint = cmp.Or(o.Endpoint, os.Getenv("HF_ENDPOINT"), "https://huggingface.co")
	o.Cache = cmp.Or(o.Cache, envPath("HF_HUB_CACHE"), envPath("HUGGINGFACE_HUB_CACHE"), filepath.Join(home, "hub"))
	o.Offline = o.Offline || envBool("HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE")
	o.Logger = cmp.Or(o.Logger, slog.Default())
	if o.Progress == nil || envBool("HF_HUB_DISABLE_PROGRESS_BARS") {
		o.Progress = func(string, int64, int64) {}
	}
	return settings{
		Options:        o,
		silenceTimeout: envSeconds("HF_HUB_DOWNLOAD_TIMEOUT", 30*time.Second),
		refreshTimeout: envSeconds("HF_HUB_ETAG_TIMEOUT", 3*time.Second),
		symlinks:       !envBool("HF_HUB_DISABLE_SYMLINKS"),
	}
}

// envBool reads the first of the variables that is set.
func envBool(names ...string) bool {
	var value string
	for _, name := range names {
		value = cmp.Or(value, os.Getenv(name))
	}
	return slices.Contains([]string{"1", "ON", "YES", "TRUE"}, strings.ToUpper(value))
}

func envSeconds(name string, otherwise time.Duration) time.Duration {
	if seconds, err := strconv.ParseInt(os.Getenv(name), 10, 32); err == nil && seconds > 0 {
		return time.Duration(seconds) * time.Second
	}
	return otherwise
}

// envPath expands ~ and the variables that are set, as Python does.
func envPath(name string) string {
	return os.Expand(expandHome(os.Getenv(name)), func(inner string) string {
		return cmp.Or(os.Getenv(inner), "$"+inner)
	})
}

func expandHome(path string) string {
	if home, err := os.UserHomeDir(); err == nil && (path == "~" || strings.HasPrefix(filepath.ToSlash(path), "~/")) {
		return filepath.Join(home, path[1:])
	}
	return path
}
