package weightcache

import (
	"crypto/rand"
	"os"
	"path/filepath"
	"unsafe"

	"golang.org/x/sys/windows"
)

var systemTempFolders []string

// openShared, unlike os.Open, lets others rename the file while it is open.
func openShared(path string) (*os.File, error) {
	const share = windows.FILE_SHARE_READ | windows.FILE_SHARE_WRITE | windows.FILE_SHARE_DELETE
	return createFile(path, windows.GENERIC_READ, share, windows.OPEN_EXISTING, windows.FILE_ATTRIBUTE_NORMAL)
}

func createUnlinked(folder string) (*os.File, error) {
	return createFile(filepath.Join(folder, "ortlane-snapshot-"+rand.Text()),
		windows.GENERIC_READ|windows.GENERIC_WRITE, 0, windows.CREATE_NEW, windows.FILE_FLAG_DELETE_ON_CLOSE)
}

func createFile(path string, access, share, disposition, flags uint32) (*os.File, error) {
	name, err := windows.UTF16PtrFromString(path)
	if err != nil {
		return nil, &os.PathError{Op: "open", Path: path, Err: err}
	}
	handle, err := windows.CreateFile(name, access, share, nil, disposition, flags, 0)
	if err != nil {
		return nil, &os.PathError{Op: "open", Path: path, Err: err}
	}
	return os.NewFile(uintptr(handle), path), nil
}

func statusOf(file *os.File) (status, error) {
	handle := windows.Handle(file.Fd())
	var info windows.ByHandleFileInformation
	if err := windows.GetFileInformationByHandle(handle, &info); err != nil {
		return status{}, os.NewSyscallError("GetFileInformationByHandle", err)
	}
	var basic struct { // FILE_BASIC_INFO
		_       [3]int64
		changed windows.Filetime
		_       int64
	}
	err := windows.GetFileInformationByHandleEx(handle, windows.FileBasicInfo, (*byte)(unsafe.Pointer(&basic)), uint32(unsafe.Sizeof(basic)))
	if err != nil {
		return status{}, os.NewSyscallError("GetFileInformationByHandleEx", err)
	}
	return status{identity{
		device:   uint64(info.VolumeSerialNumber),
		inode:    uint64(info.FileIndexHigh)<<32 | uint64(info.FileIndexLow),
		size:     int64(info.FileSizeHigh)<<32 | int64(info.FileSizeLow),
		modified: info.LastWriteTime.Nanoseconds(),
	}, basic.changed.Nanoseconds()}, nil
}

func mapPages(file *os.File, size int64) ([]byte, error) {
	section, err := windows.CreateFileMapping(windows.Handle(file.Fd()), nil, windows.PAGE_READONLY, 0, 0, nil)
	if err != nil {
		return nil, os.NewSyscallError("CreateFileMapping", err)
	}
	defer windows.CloseHandle(section) //nolint:errcheck // The view keeps the section.
	address, err := windows.MapViewOfFile(section, windows.FILE_MAP_READ, 0, 0, uintptr(size))
	if err != nil {
		return nil, os.NewSyscallError("MapViewOfFile", err)
	}
	return pagesAt(address, size), nil
}

func mapMemory(size int64) (*mapping, error) {
	address, err := windows.VirtualAlloc(0, uintptr(size), windows.MEM_RESERVE|windows.MEM_COMMIT, windows.PAGE_READWRITE)
	if err != nil {
		return nil, os.NewSyscallError("VirtualAlloc", err)
	}
	return &mapping{data: pagesAt(address, size), inMemory: true}, nil
}

// pagesAt describes memory outside the Go heap, whose address cannot move.
func pagesAt(address uintptr, size int64) []byte {
	return unsafe.Slice(*(**byte)(unsafe.Pointer(&address)), size)
}

func (m *mapping) address() uintptr { return uintptr(unsafe.Pointer(unsafe.SliceData(m.data))) }

func (m *mapping) protect() error {
	var old uint32
	return os.NewSyscallError("VirtualProtect", windows.VirtualProtect(m.address(), uintptr(len(m.data)), windows.PAGE_READONLY, &old))
}

// dropPages unlocks pages that are not locked, which removes them from the
// working set and reports an error.
func (m *mapping) dropPages() { _ = windows.VirtualUnlock(m.address(), uintptr(len(m.data))) }

func (m *mapping) unmapPages() error {
	if m.inMemory {
		return os.NewSyscallError("VirtualFree", windows.VirtualFree(m.address(), 0, windows.MEM_RELEASE))
	}
	return os.NewSyscallError("UnmapViewOfFile", windows.UnmapViewOfFile(m.address()))
}
