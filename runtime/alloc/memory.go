// Package alloc lets a program decide where its tensors live, and see what they cost.
//
// A [Memory] describes a place. A [Buffer] is a block there, from an [Allocator] or, for
// the host, from [NewHostBuffer]. An [Arena] holds the settings of a device's shared
// pool, and [Stats] are the counters of an allocator or arena.
//
// A buffer is freed exactly once, by the allocator that made it. Buffers, allocators and sessions may
// be closed twice, and in any order. Device memory gives a pointer for other CUDA code, and never a Go
// slice; that path has not run on a GPU.
//
// Descriptions, host buffers and arena settings are plain Go. All else needs ONNX
// Runtime, which opening a runtime loads, as does [cgo.Load].
package alloc

import "github.com/ortlane/ortlane/bindings/cgo"

// Memory describes where a tensor lives: its Name, DeviceID, MemoryType and
// AllocatorType, and through HostAccessible whether the host may read it. It is a plain,
// comparable snapshot that needs no release; assign it to clone it.
type Memory = cgo.MemoryInfo

// CPU describes ordinary host memory.
func CPU() Memory { return cgo.CPUMemory() }

// CUDA describes the memory of a CUDA device, which the host cannot read.
func CUDA(ordinal int) Memory { return cgo.CUDAMemory(ordinal) }

// CUDAPinned describes page-locked host memory, which that device copies fastest.
func CUDAPinned(ordinal int) Memory { return cgo.CUDAPinnedMemory(ordinal) }

// Named describes any memory that ONNX Runtime knows by name, such as "WebGPU_Buffer".
func Named(name string, deviceID int, memory cgo.MemoryType, allocator cgo.AllocatorType) (Memory, error) {
	return cgo.NewMemoryInfo(name, deviceID, memory, allocator)
}

// MemoryOf describes where a tensor lives, such as one that a run allocated.
func MemoryOf(v *cgo.Value) (Memory, error) { return v.MemoryInfo() }
