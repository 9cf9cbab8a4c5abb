package weightcache

import (
	"errors"
	"os"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
)

// onDisk reports whether the system can evict the pages of a file in folder.
func onDisk(folder string) bool {
	var s unix.Statfs_t
	return unix.Statfs(folder, &s) == nil && s.Type != unix.TMPFS_MAGIC && s.Type != unix.RAMFS_MAGIC
}

// readOnly reports whether a local file system is itself read-only. That one of its mounts is
// says nothing: a container's read-only volume can be written from its host, and a share from its server.
func readOnly(device uint64) bool {
	major, minor := int(unix.Major(device)), int(unix.Minor(device))
	mounts, _ := mountinfo.GetMounts(func(m *mountinfo.Info) (skip, stop bool) {
		found := m.Major == major && m.Minor == minor
		return !found, found
	})
	return slices.ContainsFunc(mounts, func(m *mountinfo.Info) bool {
		local := m.Major != 0 || m.FSType == "tmpfs"
		return local && slices.Contains(strings.Split(m.VFSOptions, ","), "ro")
	})
}

// reflink returns a nameless file in folder that shares source's blocks until either is written.
func reflink(source *os.File, folder string) (*os.File, error) {
	clone, err := os.OpenFile(folder, os.O_RDWR|unix.O_TMPFILE, 0o600)
	if err != nil {
		return nil, err
	}
	if err := unix.IoctlFileClone(int(clone.Fd()), int(source.Fd())); err != nil {
		return nil, errors.Join(err, clone.Close())
	}
	return clone, nil
}
