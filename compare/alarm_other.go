//go:build !linux

package main

import "time"

// alarm is Go's own timer, which only epoll rounds to milliseconds.
type alarm struct{}

func newAlarm() (*alarm, error) { return &alarm{}, nil }

func (*alarm) sleep(d time.Duration) error {
	time.Sleep(d)
	return nil
}

func (*alarm) close() {}
