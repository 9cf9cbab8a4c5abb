//go:build !linux

package weightcache

import (
	"errors"
	"os"
)

// onDisk is true, since only Linux commonly keeps temporary files in memory.
func onDisk(string) bool { return true }

func readOnly(uint64) bool { return false }

func reflink(*os.File, string) (*os.File, error) { return nil, errors.ErrUnsupported }
