package weightcache

import "golang.org/x/sys/unix"

// onDisk reports whether the system can evict the pages of a file in folder.
func onDisk(folder string) bool {
	var s unix.Statfs_t
	return unix.Statfs(folder, &s) == nil && s.Type != unix.TMPFS_MAGIC && s.Type != unix.RAMFS_MAGIC
}
