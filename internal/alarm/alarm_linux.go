package alarm

import (
	"errors"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// Alarm sleeps precisely without spinning. Go's timers are up to a millisecond late in
// an idle process, which sleeps in epoll; a timerfd is late in a busy one, which seldom
// polls. Reading a timerfd under a deadline ends with whichever comes first.
type Alarm struct {
	fd   int
	file *os.File
}

// New returns an alarm, which the caller closes.
func New() (*Alarm, error) {
	fd, err := unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_NONBLOCK|unix.TFD_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("timerfd_create", err)
	}
	return &Alarm{fd, os.NewFile(uintptr(fd), "timerfd")}, nil
}

// Sleep waits for d, which is above 0.
func (a *Alarm) Sleep(d time.Duration) error {
	if err := a.file.SetReadDeadline(time.Now().Add(d)); err != nil {
		return err
	}
	if err := unix.TimerfdSettime(a.fd, 0, &unix.ItimerSpec{Value: unix.NsecToTimespec(int64(d))}, nil); err != nil {
		return os.NewSyscallError("timerfd_settime", err)
	}
	var expirations [8]byte
	if _, err := a.file.Read(expirations[:]); !errors.Is(err, os.ErrDeadlineExceeded) {
		return err
	}
	return nil
}

// Close frees the alarm.
func (a *Alarm) Close() { _ = a.file.Close() }
