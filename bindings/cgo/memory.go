package cgo

// #include "native.h"
import "C"

import (
	"errors"
	"fmt"
	"math"
	"sync"
)

// DeviceType is the kind of processor that memory belongs to.
type DeviceType int

// The device types.
const (
	DeviceCPU DeviceType = iota
	DeviceGPU
	DeviceFPGA
	DeviceNPU
)

// MemoryType says what an execution provider uses memory for.
type MemoryType int

// The memory types.
const (
	MemoryCPUInput  MemoryType = -2 // host memory that a device's provider reads
	MemoryCPUOutput MemoryType = -1 // host memory that a device's provider writes
	MemoryDefault   MemoryType = 0  // the provider's own memory
)

// AllocatorType says how memory is obtained.
type AllocatorType int

// The allocator types.
const (
	AllocatorDevice   AllocatorType = iota // straight from the device or the C heap
	AllocatorArena                         // from an arena
	AllocatorReadOnly                      // for initializers
)

// MemoryInfo describes where a tensor lives. It is a plain, comparable value that
// needs no library and no release; a copy is a clone.
type MemoryInfo struct {
	Name          string // such as "Cpu", "Cuda" or "CudaPinned"
	DeviceType    DeviceType
	DeviceID      int
	VendorID      uint32 // the PCI vendor, or 0
	MemoryType    MemoryType
	AllocatorType AllocatorType
	Pinned        bool // host memory that the device can reach too
}

const vendorNVIDIA = 0x10DE

// CPUMemory describes ordinary host memory.
func CPUMemory() MemoryInfo { return MemoryInfo{Name: "Cpu"} }

// CUDAMemory describes the memory of a CUDA device.
func CUDAMemory(ordinal int) MemoryInfo {
	return MemoryInfo{Name: "Cuda", DeviceType: DeviceGPU, DeviceID: ordinal, VendorID: vendorNVIDIA}
}

// CUDAPinnedMemory describes page-locked host memory for a CUDA device.
func CUDAPinnedMemory(ordinal int) MemoryInfo {
	m := CUDAMemory(ordinal)
	m.Name, m.MemoryType, m.Pinned = "CudaPinned", MemoryCPUOutput, true
	return m
}

// NewMemoryInfo asks ONNX Runtime to describe the memory that it knows by name, such as
// "WebGPU_Buffer". For a name that it does not know, fill in a MemoryInfo yourself.
func NewMemoryInfo(name string, deviceID int, memory MemoryType, allocator AllocatorType) (MemoryInfo, error) {
	m := MemoryInfo{Name: name, DeviceID: deviceID, MemoryType: memory, AllocatorType: allocator}
	var c calls
	defer c.free()
	var ptr *C.OrtMemoryInfo
	nativeName := c.text("memory name", name)
	if !c.ok(m.validate()) || !c.do(m.createByName(nativeName, &ptr)) {
		return MemoryInfo{}, c.err
	}
	defer C.ort_ReleaseMemoryInfo(ptr)
	return describeMemory(ptr)
}

// HostAccessible reports whether the host may read and write the memory.
func (m MemoryInfo) HostAccessible() bool { return m.DeviceType == DeviceCPU || m.Pinned }

// String returns the name and the device, such as "Cuda:1".
func (m MemoryInfo) String() string { return fmt.Sprintf("%s:%d", m.Name, m.DeviceID) }

func (m MemoryInfo) validate() error {
	switch {
	case m.Name == "":
		return errors.New("the memory description has no name; start from CPUMemory or CUDAMemory")
	case m.DeviceID < 0 || m.DeviceID > math.MaxInt16:
		return fmt.Errorf("memory %v: the device id must be from 0 to %d", m, math.MaxInt16)
	case m.DeviceType < DeviceCPU || m.DeviceType > DeviceNPU,
		m.MemoryType < MemoryCPUInput || m.MemoryType > MemoryDefault,
		m.AllocatorType < AllocatorDevice || m.AllocatorType > AllocatorReadOnly:
		return fmt.Errorf("memory %v has an unknown device, memory or allocator type", m)
	}
	return requireLibrary()
}

// maxMemoryInfos bounds the native descriptions, which are kept for good: some
// releases of ORT hold on to a description's name without copying it.
const maxMemoryInfos = 4096

var memoryInfos = struct {
	sync.Mutex
	native map[MemoryInfo]*C.OrtMemoryInfo
	names  []*C.char // so that a leak checker sees that they are kept
}{native: map[MemoryInfo]*C.OrtMemoryInfo{}}

func (m MemoryInfo) native() (*C.OrtMemoryInfo, error) {
	if err := m.validate(); err != nil {
		return nil, err
	}
	if m == CPUMemory() {
		return Loaded().cpu, nil
	}
	memoryInfos.Lock()
	defer memoryInfos.Unlock()
	if ptr, ok := memoryInfos.native[m]; ok {
		return ptr, nil
	}
	if len(memoryInfos.native) == maxMemoryInfos {
		return nil, fmt.Errorf("memory %v: a process can use at most %d different descriptions", m, maxMemoryInfos)
	}
	ptr, err := m.create()
	if err == nil {
		memoryInfos.native[m] = ptr
	}
	return ptr, err
}

// create prefers the call by name, which alone sets the memory type and alignment.
func (m MemoryInfo) create() (*C.OrtMemoryInfo, error) {
	var c calls
	name := c.text("memory name", m.Name)
	var ptr *C.OrtMemoryInfo
	if c.err == nil && check(m.createByName(name, &ptr)) == nil {
		if got, err := describeMemory(ptr); err == nil && got == m {
			memoryInfos.names = append(memoryInfos.names, name)
			return ptr, nil
		}
		C.ort_ReleaseMemoryInfo(ptr)
	}
	var access C.OrtDeviceMemoryType
	if m.Pinned {
		access = C.MEMORY_HOST_ACCESSIBLE
	}
	if c.err != nil || !c.do(C.ort_CreateMemoryInfo_V2(name, C.int(m.DeviceType), C.uint32_t(m.VendorID),
		C.int32_t(m.DeviceID), access, 0, C.int(m.AllocatorType), &ptr)) {
		c.free()
		return nil, c.err
	}
	memoryInfos.names = append(memoryInfos.names, name)
	return ptr, nil
}

func (m MemoryInfo) createByName(name *C.char, out **C.OrtMemoryInfo) *C.OrtStatus {
	return C.ort_CreateMemoryInfo(name, C.int(m.AllocatorType), C.int(m.DeviceID), C.int(m.MemoryType), out)
}

func describeMemory(ptr *C.OrtMemoryInfo) (MemoryInfo, error) {
	var (
		c                             calls
		name                          *C.char
		id, memory, allocator, device C.int
	)
	c.do(C.ort_MemoryInfoGetName(ptr, &name))
	c.do(C.ort_MemoryInfoGetId(ptr, &id))
	c.do(C.ort_MemoryInfoGetMemType(ptr, &memory))
	c.do(C.ort_MemoryInfoGetType(ptr, &allocator))
	C.ort_MemoryInfoGetDeviceType(ptr, &device)
	return MemoryInfo{
		Name:          C.GoString(name),
		DeviceType:    DeviceType(device),
		DeviceID:      int(id),
		VendorID:      uint32(C.ort_MemoryInfoGetVendorId(ptr)),
		MemoryType:    MemoryType(memory),
		AllocatorType: AllocatorType(allocator),
		Pinned:        C.ort_MemoryInfoGetDeviceMemType(ptr) == C.MEMORY_HOST_ACCESSIBLE,
	}, c.err
}
