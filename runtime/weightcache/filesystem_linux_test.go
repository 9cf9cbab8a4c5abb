//go:build mounts

package weightcache

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

// These tests mount file systems, so they need root and mkfs.xfs:
//
//	unshare -m go test -tags mounts ./runtime/weightcache

func run(t *testing.T, command ...string) {
	t.Helper()
	if out, err := exec.Command(command[0], command[1:]...).CombinedOutput(); err != nil {
		t.Fatalf("%q: %v\n%s", command, err, out)
	}
}

func mount(t *testing.T, arguments ...string) (folder string) {
	t.Helper()
	folder = t.TempDir()
	run(t, append(append([]string{"mount"}, arguments...), folder)...)
	t.Cleanup(func() { run(t, "umount", folder) })
	return folder
}

// mountXFS returns the path of noise(1) on a new file system that has reflinks.
func mountXFS(t *testing.T) string {
	t.Helper()
	image := write(t, nil)
	must(t, os.Truncate(image, 300<<20))
	run(t, "mkfs.xfs", "-q", "-m", "reflink=1", image)
	path := filepath.Join(mount(t, "-o", "loop", image), "weights.bin")
	must(t, os.WriteFile(path, noise(1), 0o600))
	return path
}

func TestASnapshotIsAReflinkWhereItCanBe(t *testing.T) {
	path := mountXFS(t)
	f := open(t, Open, path)
	// Only a reflink lies beside its source. Linux calls a file without a name #INODE.
	mapped, err := os.ReadFile("/proc/self/maps")
	must(t, err)
	if stats := ReadStats(); stats.Copies != 1 || !strings.Contains(string(mapped), filepath.Dir(path)+"/#") {
		t.Errorf("want a reflink, got %+v", stats)
	}
	must(t, os.WriteFile(path, noise(2)[:100], 0o600))
	unix.Sync()
	holds(t, f, noise(1))
}

func TestAReadOnlyFileSystemNeedsNoCopy(t *testing.T) {
	path := mountXFS(t)
	run(t, "mount", "-o", "remount,ro", filepath.Dir(path))
	holds(t, open(t, Open, path), noise(1))
	if stats := ReadStats(); stats.Copies != 0 {
		t.Errorf("want no copy, got %+v", stats)
	}
}

func TestAReadOnlyMountOfAWritableFolderIsCopied(t *testing.T) {
	path := write(t, noise(1))
	f := open(t, Open, filepath.Join(mount(t, "--bind", "-o", "ro", filepath.Dir(path)), filepath.Base(path)))
	must(t, os.WriteFile(path, noise(2), 0o600))
	holds(t, f, noise(1))
}
