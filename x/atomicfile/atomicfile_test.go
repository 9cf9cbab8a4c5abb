package atomicfile

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"runtime"
	"testing"
)

func TestTheOldFileStaysUntilCommit(t *testing.T) {
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	for want, ctx := range map[string]context.Context{"new": t.Context(), "old": cancelled} {
		dir := t.TempDir()
		path, link := filepath.Join(dir, "answers"), filepath.Join(t.TempDir(), "link")
		if err := os.WriteFile(path, []byte("old"), 0o600); err != nil {
			t.Fatal(err)
		}
		if os.Symlink(path, link) != nil {
			link = path
		}
		file, err := Create(link)
		if err != nil {
			t.Fatal(err)
		}
		_, err = file.WriteString("new")
		if got, _ := os.ReadFile(path); err != nil || string(got) != "old" {
			t.Fatalf("before Commit: %q, %v", got, err)
		}
		if err := errors.Join(file.Commit(ctx), file.Discard()); !errors.Is(err, ctx.Err()) {
			t.Fatal(err)
		}
		got, _ := os.ReadFile(path)
		entries, _ := os.ReadDir(dir)
		info, _ := os.Stat(path)
		if string(got) != want || len(entries) != 1 || runtime.GOOS != "windows" && info.Mode().Perm() != 0o600 {
			t.Errorf("got %q with mode %v among %v, want %q alone", got, info.Mode(), entries, want)
		}
	}
}

func TestWhatCannotBeReplaced(t *testing.T) {
	for _, path := range []string{t.TempDir(), filepath.Join(t.TempDir(), "absent", "answers")} {
		if _, err := Create(path); err == nil {
			t.Errorf("%s was accepted", path)
		}
	}
}
