//go:build !linux

package weightcache

// onDisk is true, since only Linux commonly keeps temporary files in memory.
func onDisk(string) bool { return true }
