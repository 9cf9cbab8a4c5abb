package hub

import (
	"path/filepath"
	"testing"
)

func TestTheEnvironment(t *testing.T) {
	home := t.TempDir()
	t.Setenv("HOME", home)
	t.Setenv("USERPROFILE", home)
	t.Setenv("XDG_CACHE_HOME", "")
	put(t, home+"/hf/token", "saved\n")
	put(t, home+"/other", "other")
	// Each variable overrides those above it.
	for _, c := range []struct{ variable, value, cache, token string }{
		{"HF_HOME", "", ".cache/huggingface/hub", ""},
		{"XDG_CACHE_HOME", home + "/xdg", "xdg/huggingface/hub", ""},
		{"HF_HOME", "~/hf", "hf/hub", "saved"},
		{"HUGGINGFACE_HUB_CACHE", "$HOME/$ORTLANE_UNSET", "$ORTLANE_UNSET", "saved"},
		{"HF_HUB_CACHE", "${HOME}/new", "new", "saved"},
		{"HF_TOKEN_PATH", "~/other", "new", "other"},
		{"HUGGING_FACE_HUB_TOKEN", "old", "new", "old"},
		{"HF_TOKEN", "new", "new", "new"},
		{"HF_HUB_DISABLE_IMPLICIT_TOKEN", "yes", "new", ""},
	} {
		t.Setenv(c.variable, c.value)
		if s := (Options{}).settings(); filepath.Clean(s.Cache) != filepath.Join(home, c.cache) || s.Token != c.token {
			t.Errorf("with %s, the cache is %s and the token %q", c.variable, s.Cache, s.Token)
		}
		if s := (Options{Endpoint: "https://mirror.example"}).settings(); s.Token != "" {
			t.Errorf("with %s, a program's own endpoint gets the user's token", c.variable)
		}
	}
}

func TestEndpointAndOfflineFromTheEnvironment(t *testing.T) {
	h := newHub(t, map[string]string{"a": "1"})
	t.Setenv("HF_ENDPOINT", h.opts.Endpoint+"/")
	t.Setenv("HF_HOME", t.TempDir())
	h.opts.Endpoint = ""
	wantFile(t, h.open(t, ""), "a", "1")
	h.wantRequests(t, "", 3)
	t.Setenv("HF_HUB_OFFLINE", "True")
	wantFile(t, h.open(t, ""), "a", "1")
	h.wantRequests(t, "", 0)
	t.Setenv("HF_ENDPOINT", "mirror.example")
	_, err := Open(t.Context(), repoName, h.opts)
	wantError(t, err, "must be a URL")
}
