package cgo

// #include "native.h"
import "C"

import (
	"fmt"
	"strconv"
	"sync"
	"unsafe"
)

// The names of NVIDIA's execution providers. "CUDA" and "TensorRT" are accepted too.
const (
	CUDAProvider     = "CUDAExecutionProvider"
	TensorRTProvider = "TensorrtExecutionProvider"
)

// Provider is an execution provider and its options, by ONNX Runtime's names.
type Provider struct {
	Name    string // such as [CUDAProvider], "CoreML" or "XNNPACK"
	Options map[string]string
	// Library is the path of a plugin that offers the provider, whose full name Name must then
	// be. It is loaded unless the process has such a provider. The option device_id chooses
	// among its devices.
	Library string
}

// FullName returns the provider's name, with "CUDA" and "TensorRT" written out.
func (p Provider) FullName() string {
	switch p.Name {
	case "CUDA":
		return CUDAProvider
	case "TensorRT":
		return TensorRTProvider
	}
	return p.Name
}

func (p Provider) appendTo(c *calls, ptr *C.OrtSessionOptions, env *Env) {
	name := c.text("provider name", p.Name)
	keyList, valueList := c.pairs("provider option", p.Options)
	keys, values, count := unsafe.SliceData(keyList), unsafe.SliceData(valueList), C.size_t(len(keyList))
	switch {
	case c.err != nil:
	case p.Library != "":
		if device := env.pluginDevice(c, p); c.err == nil {
			c.do(C.ort_SessionOptionsAppendExecutionProvider_V2(ptr, env.ptr, &device, 1, keys, values, count))
		}
	case p.FullName() == CUDAProvider:
		var cuda *C.OrtCUDAProviderOptionsV2
		if !c.do(C.ort_CreateCUDAProviderOptions(&cuda)) {
			return
		}
		defer C.ort_ReleaseCUDAProviderOptions(cuda)
		if c.do(C.ort_UpdateCUDAProviderOptions(cuda, keys, values, count)) {
			c.do(C.ort_SessionOptionsAppendExecutionProvider_CUDA_V2(ptr, cuda))
		}
	case p.FullName() == TensorRTProvider:
		var tensorRT *C.OrtTensorRTProviderOptionsV2
		if !c.do(C.ort_CreateTensorRTProviderOptions(&tensorRT)) {
			return
		}
		defer C.ort_ReleaseTensorRTProviderOptions(tensorRT)
		if c.do(C.ort_UpdateTensorRTProviderOptions(tensorRT, keys, values, count)) {
			c.do(C.ort_SessionOptionsAppendExecutionProvider_TensorRT_V2(ptr, tensorRT))
		}
	default:
		c.do(C.ort_SessionOptionsAppendExecutionProvider(ptr, name, keys, values, count))
	}
}

// plugins guards the environment's list of devices, which a registration changes.
var plugins sync.Mutex

// pluginDevice returns the device that p asks for. Its library stays as long as the environment.
func (e *Env) pluginDevice(c *calls, p Provider) *C.OrtEpDevice {
	plugins.Lock()
	defer plugins.Unlock()
	devices, _ := e.devicesOf(c, p.Name)
	if len(devices) == 0 {
		name, path := c.text("provider name", p.Name), c.path("provider library", p.Library)
		if c.err != nil || !c.do(C.ort_RegisterExecutionProviderLibrary(e.ptr, name, path)) {
			return nil
		}
		var others []string
		devices, others = e.devicesOf(c, p.Name)
		if len(devices) == 0 {
			c.ok(fmt.Errorf("%s offers no device under that name; check its driver, or choose from %q", p.Library, others))
			c.do(C.ort_UnregisterExecutionProviderLibrary(e.ptr, name))
			return nil
		}
	}
	wanted, chosen := p.Options["device_id"]
	for _, device := range devices {
		const ownMemory = 0
		memory := C.ort_EpDevice_MemoryInfo(device, ownMemory)
		var id C.int
		if !chosen || memory == nil || c.do(C.ort_MemoryInfoGetId(memory, &id)) && strconv.Itoa(int(id)) == wanted {
			return device
		}
	}
	c.ok(fmt.Errorf("%s has %d devices, and none with device_id %s", p.Library, len(devices), wanted))
	return nil
}

// devicesOf returns the devices of the named provider, and the providers of the others.
func (e *Env) devicesOf(c *calls, provider string) (devices []*C.OrtEpDevice, others []string) {
	var (
		all   **C.OrtEpDevice
		count C.size_t
	)
	c.do(C.ort_GetEpDevices(e.ptr, &all, &count))
	for _, device := range unsafe.Slice(all, count) {
		if name := C.GoString(C.ort_EpDevice_EpName(device)); name == provider {
			devices = append(devices, device)
		} else {
			others = append(others, name)
		}
	}
	return devices, others
}
