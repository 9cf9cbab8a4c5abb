package session

import (
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// scratchFile returns the path of an empty file. It is in memory, since a container may have no writable folder.
func scratchFile() (path string, remove func(), err error) {
	fd, err := unix.MemfdCreate("ortlane", unix.MFD_CLOEXEC)
	return fmt.Sprint("/proc/self/fd/", fd), func() { _ = unix.Close(fd) }, os.NewSyscallError("memfd_create", err)
}
