package cgo

// #include "native.h"
import "C"

import (
	"errors"
	"fmt"
	"strings"
)

var (
	// ErrClosed reports the use of a handle that is closed or nil.
	ErrClosed = errors.New("closed or nil handle")
	// ErrNotLoaded reports a call that needs the library before [Load] has succeeded.
	ErrNotLoaded = errors.New("ONNX Runtime is not loaded: open a runtime, or call cgo.Load, first")
)

// Code is ONNX Runtime's class of an error.
type Code int

// The codes that ONNX Runtime reports.
const (
	CodeFail Code = iota + 1
	CodeInvalidArgument
	CodeNoSuchFile
	CodeNoModel
	CodeEngineError
	CodeRuntimeException
	CodeInvalidProtobuf
	CodeModelLoaded
	CodeNotImplemented
	CodeInvalidGraph
	CodeProviderFail
	CodeLoadCanceled
	CodeRequiresCompilation
	CodeNotFound
	CodeDeviceReset
)

var codeNames = [...]string{
	"OK", "FAIL", "INVALID_ARGUMENT", "NO_SUCHFILE", "NO_MODEL", "ENGINE_ERROR", "RUNTIME_EXCEPTION",
	"INVALID_PROTOBUF", "MODEL_LOADED", "NOT_IMPLEMENTED", "INVALID_GRAPH", "EP_FAIL",
	"MODEL_LOAD_CANCELED", "MODEL_REQUIRES_COMPILATION", "NOT_FOUND", "DEVICE_RESET",
}

// String returns ONNX Runtime's name for c, such as "INVALID_ARGUMENT".
func (c Code) String() string {
	if c < 0 || int(c) >= len(codeNames) {
		return fmt.Sprintf("code %d", int(c))
	}
	return codeNames[c]
}

// Error is a failure that ONNX Runtime itself reported. Find it with [errors.As].
type Error struct {
	Code    Code
	Message string
}

// Error returns the code's name and the message.
func (e *Error) Error() string { return fmt.Sprintf("onnxruntime: %v: %s", e.Code, e.Message) }

// check turns a status into an error, and releases it.
func check(status *C.OrtStatus) error {
	if status == nil {
		return nil
	}
	defer C.ort_ReleaseStatus(status)
	return &Error{
		Code:    Code(C.ort_GetErrorCode(status)),
		Message: strings.TrimSpace(C.GoString(C.ort_GetErrorMessage(status))),
	}
}
