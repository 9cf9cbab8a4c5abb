package sched

import "golang.org/x/sys/unix"

func threadID() int { return unix.Gettid() }
