package clock

import (
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/windows"
)

var (
	kernel32       = windows.NewLazySystemDLL("kernel32.dll")
	counter        = kernel32.NewProc("QueryPerformanceCounter")
	ticksPerSecond = query(kernel32.NewProc("QueryPerformanceFrequency"))
	firstTick      = query(counter)
)

// refine reads the performance counter instead. Go's clock moves here in steps of 0.5 to 16 ms,
// by which most runs of a model take no time at all.
func refine(sinceEpoch time.Duration) time.Duration {
	if sinceEpoch < 0 { // the fake clock of testing/synctest
		return sinceEpoch
	}
	ticks := query(counter) - firstTick
	return time.Duration(ticks/ticksPerSecond)*time.Second + time.Duration(ticks%ticksPerSecond*int64(time.Second)/ticksPerSecond)
}

// query does not use proc.Call, which would allocate. Neither of its functions can fail.
func query(proc *windows.LazyProc) (value int64) {
	_, _, _ = syscall.SyscallN(proc.Addr(), uintptr(unsafe.Pointer(&value)))
	return value
}
