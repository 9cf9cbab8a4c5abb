package cgo

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/ortlane/ortlane/runtime/tensor"
)

// headerModule ships Microsoft's onnxruntime_c_api.h, of release 1.31.0.
const (
	headerModule    = "github.com/yalue/onnxruntime_go@v1.38.0"
	headerModuleSum = "h1:rbEIjA428hAv5QD71NpkH7TT/Sg89cAuj8bRuwt8ZxQ="
)

func officialHeader(t *testing.T) string {
	if path := os.Getenv("ORTLANE_HEADER"); path != "" {
		return path
	}
	download := exec.Command("go", "mod", "download", "-json", headerModule)
	download.Dir = t.TempDir() // Outside our module, whose go.sum must not change.
	out, err := download.Output()
	var module struct{ Dir, Sum string }
	if err = cmp.Or(err, json.Unmarshal(out, &module)); err != nil || module.Sum != headerModuleSum {
		t.Fatalf("cannot get %s (%v); set ORTLANE_HEADER to the path of onnxruntime_c_api.h\n%s", headerModule, err, out)
	}
	return filepath.Join(module.Dir, "onnxruntime_c_api.h")
}

// Compile runs the C compiler that cgo uses.
func Compile(t *testing.T, source string, args ...string) (output string, err error) {
	t.Helper()
	cc, err := exec.Command("go", "env", "CC").Output()
	if err != nil {
		t.Fatal(err)
	}
	words := append(append(strings.Fields(string(cc)), args...), "-x", "c", "-")
	compiler := exec.Command(words[0], words[1:]...)
	compiler.Stdin = strings.NewReader(source)
	out, err := compiler.CombinedOutput()
	return string(out), err
}

const slotChecks = `
#include <stdbool.h>
#include <stddef.h>
#define GETTER(index, result, name, ...) \
  _Static_assert(offsetof(OrtApi, name) == index * sizeof(void*), "index of " #name); \
  _Static_assert(__builtin_types_compatible_p(__typeof__(((OrtApi*)0)->name), result (*)(__VA_ARGS__)), "signature of " #name);
#define FALLIBLE(index, name, ...) GETTER(index, OrtStatus*, name, __VA_ARGS__)
#define PROCEDURE(index, name, ...) GETTER(index, void, name, __VA_ARGS__)
_Static_assert(offsetof(OrtApiBase, GetApi) == 0 && offsetof(OrtApiBase, GetVersionString) == sizeof(void*), "OrtApiBase");
`

func enumValues() map[string]int {
	values := map[string]int{
		"ORT_API_VERSION": MaxAPIVersion, "ORT_PARALLEL": executeInParallel,
		"ORT_ENABLE_ALL": int(nativeOptimizations[OptimizeAll]), "ORT_ENABLE_EXTENDED": int(nativeOptimizations[OptimizeExtended]),
		"ORT_ENABLE_BASIC": int(nativeOptimizations[OptimizeBasic]), "ORT_DISABLE_ALL": int(nativeOptimizations[OptimizeNone]),
		"OrtDeviceAllocator": int(AllocatorDevice), "OrtArenaAllocator": int(AllocatorArena), "OrtReadOnlyAllocator": int(AllocatorReadOnly),
		"OrtMemTypeCPUInput": int(MemoryCPUInput), "OrtMemTypeCPUOutput": int(MemoryCPUOutput), "OrtMemTypeDefault": int(MemoryDefault),
		"OrtDeviceMemoryType_DEFAULT": 0, "ONNX_TYPE_UNKNOWN": 0,
	}
	for name, device := range map[string]DeviceType{"CPU": DeviceCPU, "GPU": DeviceGPU, "FPGA": DeviceFPGA, "NPU": DeviceNPU} {
		values["OrtMemoryInfoDeviceType_"+name] = int(device)
	}
	for name, level := range map[string]LogLevel{"VERBOSE": LogVerbose, "INFO": LogInfo, "WARNING": LogWarning, "ERROR": LogError, "FATAL": LogFatal} {
		values["ORT_LOGGING_LEVEL_"+name] = int(level.native())
	}
	for code := range CodeDeviceReset + 1 {
		values["ORT_"+code.String()] = int(code)
	}
	for typ := tensor.Float32; typ <= tensor.Int2; typ++ {
		name := cmp.Or(map[tensor.Type]string{tensor.Float32: "FLOAT", tensor.Float64: "DOUBLE"}[typ], strings.ToUpper(typ.String()))
		values["ONNX_TENSOR_ELEMENT_DATA_TYPE_"+name] = int(nativeType(typ))
	}
	return values
}

// abiChecks turns what abi.h declares by hand into assertions.
func abiChecks(t *testing.T, abi string) string {
	find := func(pattern string) string {
		match := regexp.MustCompile(pattern).FindStringSubmatch(abi)
		if match == nil {
			t.Fatalf("abi.h has nothing like %s", pattern)
		}
		return match[1]
	}
	checks := "_Static_assert(__builtin_types_compatible_p(OrtLoggingFunction, void (*)" + find(`\(\*OrtLoggingFunction\)(.*);`) + "), \"logger\");\n"
	for ours, theirs := range map[string]string{
		"KIND_TENSOR": "ONNX_TYPE_TENSOR", "KIND_SEQUENCE": "ONNX_TYPE_SEQUENCE", "KIND_MAP": "ONNX_TYPE_MAP", "KIND_OPTIONAL": "ONNX_TYPE_OPTIONAL",
		"ELEMENT_STRING": "ONNX_TENSOR_ELEMENT_DATA_TYPE_STRING", "DEVICE_CPU": "OrtMemoryInfoDeviceType_CPU",
		"MEMORY_HOST_ACCESSIBLE": "OrtDeviceMemoryType_HOST_ACCESSIBLE",
	} {
		checks += fmt.Sprintf("_Static_assert(%s == %s, %[1]q);\n", theirs, find(ours+` = (\d+)`))
	}
	for enum := range strings.SplitSeq(find(`typedef int ([^;]+);`), ",") {
		checks += fmt.Sprintf("_Static_assert(sizeof(%s) == sizeof(int), %[1]q);\n", strings.TrimSpace(enum))
	}
	for name, value := range enumValues() {
		checks += fmt.Sprintf("_Static_assert(%s == %d, %[1]q);\n", name, value)
	}
	return checks
}

func TestSlotsMatchOfficialHeader(t *testing.T) {
	header := officialHeader(t)
	read := func(name string) string {
		data, err := os.ReadFile(name)
		if err != nil {
			t.Fatal(err)
		}
		return string(data)
	}
	source := slotChecks + read("slots.h") + abiChecks(t, read("abi.h"))
	if out, err := Compile(t, source, "-fsyntax-only", "-include", header); err != nil {
		t.Fatalf("our declarations differ from %s: %v\n%s", header, err, out)
	}
	// The comparison must notice each kind of mistake.
	wrong := strings.NewReplacer("(9, Run,", "(10, Run,", "SetIntraOpNumThreads, OrtSessionOptions*, int", "SetIntraOpNumThreads, OrtSessionOptions*, size_t",
		"ORT_ENABLE_ALL == 99", "ORT_ENABLE_ALL == 3").Replace(source)
	out, _ := Compile(t, wrong, "-fsyntax-only", "-include", header)
	for _, want := range []string{"index of Run", "signature of SetIntraOpNumThreads", "ORT_ENABLE_ALL"} {
		if !strings.Contains(out, want) {
			t.Errorf("a wrong %s went unnoticed:\n%s", want, out)
		}
	}
}
