package cgo

// #include "native.h"
import "C"

import (
	"fmt"
	"maps"
	"slices"
	"unsafe"

	"github.com/ortlane/ortlane/runtime/tensor"
)

// port is an input, overridable initializer or output of a session.
type port struct {
	tensor.Spec
	name *C.char
}

func (s *Session) readSignature() error {
	var (
		c                             calls
		inputs, initializers, outputs C.size_t
		name                          *C.char
		info                          *C.OrtTypeInfo
	)
	c.do(C.ort_SessionGetInputCount(s.ptr, &inputs))
	c.do(C.ort_SessionGetOverridableInitializerCount(s.ptr, &initializers))
	c.do(C.ort_SessionGetOutputCount(s.ptr, &outputs))
	// add files the port that the two calls have just described.
	add := func(list *[]*port, index map[string]*port, nameStatus, typeStatus *C.OrtStatus) {
		c.do(nameStatus)
		c.do(typeStatus)
		p := &port{name: name}
		if info != nil {
			p.Spec = c.takeSpec(info)
		}
		p.Name = C.GoString(name)
		*list, index[p.Name] = append(*list, p), p
		name, info = nil, nil
	}
	heap := defaultAllocator()
	for i := range inputs {
		add(&s.inputs, s.feeds, C.ort_SessionGetInputName(s.ptr, i, heap, &name), C.ort_SessionGetInputTypeInfo(s.ptr, i, &info))
	}
	for i := range initializers {
		add(&s.initializers, s.feeds, C.ort_SessionGetOverridableInitializerName(s.ptr, i, heap, &name),
			C.ort_SessionGetOverridableInitializerTypeInfo(s.ptr, i, &info))
		s.initializers[i].Optional = true
	}
	for i := range outputs {
		add(&s.outputs, s.fetches, C.ort_SessionGetOutputName(s.ptr, i, heap, &name), C.ort_SessionGetOutputTypeInfo(s.ptr, i, &info))
	}
	return c.err
}

func (s *Session) input(name string) (*port, error) {
	if name == "" && len(s.inputs) == 1 {
		return s.inputs[0], nil
	}
	return findPort("input", s.feeds, name)
}

func (s *Session) output(name string) (*port, error) { return findPort("output", s.fetches, name) }

func findPort(kind string, index map[string]*port, name string) (*port, error) {
	if p, ok := index[name]; ok {
		return p, nil
	}
	var c calls
	c.withoutNUL(kind+" name", name)
	c.ok(fmt.Errorf("the model has no %s %q; it has %q", kind, name, slices.Sorted(maps.Keys(index))))
	return nil, c.err
}

func specs(ports []*port) []tensor.Spec {
	list := make([]tensor.Spec, len(ports))
	for i, p := range ports {
		list[i] = p.Clone()
	}
	return list
}

// Inputs describes the model's inputs. With API 23, which cannot tell a scalar from a
// tensor of unknown rank, both have AnyRank.
func (s *Session) Inputs() []tensor.Spec { return specs(s.inputs) }

// Outputs describes the model's outputs.
func (s *Session) Outputs() []tensor.Spec { return specs(s.outputs) }

// OverridableInitializers describes the initializers that a run may replace, by giving
// them as inputs. All are Optional.
func (s *Session) OverridableInitializers() []tensor.Spec { return specs(s.initializers) }

// InputMemory says where the session wants each of [Session.Inputs]. An input bound
// anywhere else is copied once, when it is bound, and later writes go unseen.
func (s *Session) InputMemory() ([]MemoryInfo, error) {
	if err := acquire(s); err != nil {
		return nil, err
	}
	defer s.release()
	infos := make([]*C.OrtMemoryInfo, len(s.inputs))
	return describeAll(infos, C.ort_SessionGetMemoryInfoForInputs(s.ptr, unsafe.SliceData(infos), C.size_t(len(infos))))
}

// OutputMemory says where the session produces each of [Session.Outputs].
func (s *Session) OutputMemory() ([]MemoryInfo, error) {
	if err := acquire(s); err != nil {
		return nil, err
	}
	defer s.release()
	infos := make([]*C.OrtMemoryInfo, len(s.outputs))
	return describeAll(infos, C.ort_SessionGetMemoryInfoForOutputs(s.ptr, unsafe.SliceData(infos), C.size_t(len(infos))))
}

func describeAll(infos []*C.OrtMemoryInfo, status *C.OrtStatus) ([]MemoryInfo, error) {
	err := check(status)
	if err != nil && len(infos) > 0 {
		return nil, err
	}
	list := make([]MemoryInfo, len(infos))
	for i, info := range infos {
		if info == nil { // No node uses it.
			list[i] = CPUMemory()
		} else if list[i], err = describeMemory(info); err != nil {
			return nil, err
		}
	}
	return list, nil
}

// Metadata is what a model says about itself.
type Metadata struct {
	Producer         string
	GraphName        string
	GraphDescription string
	Description      string
	Domain           string
	Version          int64
	Custom           map[string]string
}

// Metadata reads the model's metadata.
func (s *Session) Metadata() (Metadata, error) {
	if err := acquire(s); err != nil {
		return Metadata{}, err
	}
	defer s.release()
	var (
		c              calls
		ptr            *C.OrtModelMetadata
		text           *C.char
		keys           **C.char
		version, count C.int64_t
	)
	if !c.do(C.ort_SessionGetModelMetadata(s.ptr, &ptr)) {
		return Metadata{}, c.err
	}
	defer C.ort_ReleaseModelMetadata(ptr)
	take := func(status *C.OrtStatus) string {
		c.do(status)
		defer func() { text = nil }()
		return takeString(text)
	}
	heap := defaultAllocator()
	c.do(C.ort_ModelMetadataGetVersion(ptr, &version))
	c.do(C.ort_ModelMetadataGetCustomMetadataMapKeys(ptr, heap, &keys, &count))
	defer freeDefault(unsafe.Pointer(keys))
	m := Metadata{
		Producer:         take(C.ort_ModelMetadataGetProducerName(ptr, heap, &text)),
		GraphName:        take(C.ort_ModelMetadataGetGraphName(ptr, heap, &text)),
		GraphDescription: take(C.ort_ModelMetadataGetGraphDescription(ptr, heap, &text)),
		Description:      take(C.ort_ModelMetadataGetDescription(ptr, heap, &text)),
		Domain:           take(C.ort_ModelMetadataGetDomain(ptr, heap, &text)),
		Version:          int64(version),
		Custom:           make(map[string]string, count),
	}
	for _, key := range unsafe.Slice(keys, count) {
		value := take(C.ort_ModelMetadataLookupCustomMetadataMap(ptr, heap, key, &text))
		m.Custom[takeString(key)] = value
	}
	return m, c.err
}
