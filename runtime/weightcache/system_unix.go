//go:build unix

package weightcache

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

var systemTempFolders = []string{"/var/tmp"}

func openShared(path string) (*os.File, error) { return os.Open(path) }

func statusOf(file *os.File) (status, error) {
	var s unix.Stat_t
	if err := unix.Fstat(int(file.Fd()), &s); err != nil {
		return status{}, os.NewSyscallError("fstat", err)
	}
	//nolint:unconvert // The width of Dev depends on the system.
	return status{identity{uint64(s.Dev), s.Ino, s.Size, s.Mtim.Nano()}, s.Ctim.Nano()}, nil
}

func createUnlinked(folder string) (*os.File, error) {
	file, err := os.CreateTemp(folder, "ortlane-snapshot-")
	if err != nil {
		return nil, err
	}
	if err := os.Remove(file.Name()); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

func mapPages(file *os.File, size int64) ([]byte, error) {
	data, err := unix.Mmap(int(file.Fd()), 0, int(size), unix.PROT_READ, unix.MAP_PRIVATE)
	return data, os.NewSyscallError("mmap", err)
}

func mapMemory(size int64) (*mapping, error) {
	data, err := unix.Mmap(-1, 0, int(size), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
	if err != nil {
		return nil, os.NewSyscallError("mmap", err)
	}
	return &mapping{data: data, inMemory: true}, nil
}

func (m *mapping) protect() error {
	return os.NewSyscallError("mprotect", unix.Mprotect(m.data, unix.PROT_READ))
}

// dropPages is advice, which the system may refuse, as for locked memory.
func (m *mapping) dropPages() { _ = unix.Madvise(m.data, unix.MADV_DONTNEED) }

func (m *mapping) unmapPages() error { return os.NewSyscallError("munmap", unix.Munmap(m.data)) }
