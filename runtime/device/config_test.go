package device_test

import (
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/ortlane/ortlane/runtime/alloc"
	"github.com/ortlane/ortlane/runtime/device"
)

func expectError(t *testing.T, err error, phrase string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), phrase) {
		t.Errorf("got error %v, want one with %q", err, phrase)
	}
}

func TestParse(t *testing.T) {
	for list, want := range map[string][]device.Config{
		"cpu":                 {{}},
		"cuda":                {{Kind: device.KindCUDA}},
		"CPU , Cuda:12":       {{}, {Kind: device.KindCUDA, Ordinal: 12}},
		"cuda:1,cuda:0,cpu":   {device.CUDA(1), device.CUDA(0), device.CPU()},
		device.CUDA(7).Name(): {device.CUDA(7)},
	} {
		if got, err := device.Parse(list); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("Parse(%q) = %v, %v; want %v", list, got, err, want)
		}
	}
	for _, list := range []string{"", "cpu,", "gpu", "cpu:0", "cuda:", "cuda:-1", "cuda:0x1", "cuda:99999999999", "cuda:0;cpu", "cuda:0,1"} {
		_, err := device.Parse(list)
		expectError(t, err, `write a list such as "cpu" or "cpu,cuda:0"`)
	}
}

func TestValidate(t *testing.T) {
	withOption := func(key string) device.Config {
		return device.Config{Kind: device.KindCUDA, Options: map[string]string{key: "1"}}
	}
	for _, good := range []device.Config{device.CPU(), device.CUDA(3), {Cores: 4096, ShrinkAfter: -1}, withOption("use_tf32")} {
		if err := good.Validate(); err != nil {
			t.Errorf("%+v: %v", good, err)
		}
	}
	for phrase, bad := range map[string]device.Config{
		"no device of kind 9":    {Kind: 9},
		"cannot have ordinal 1":  {Ordinal: 1},
		"cannot have ordinal -1": device.CUDA(-1),
		"Cores is -1":            {Cores: -1},
		"Cores is 4097":          {Cores: 4097},
		"max_mem":                {Arena: alloc.Arena{MaxBytes: -1}},
		"only a GPU has Options": {Options: map[string]string{"use_tf32": "1"}},
		"use Config.Ordinal":     withOption("device_id"),
		"use Config.Arena":       withOption("gpu_mem_limit"),
		"its own stream":         withOption("user_compute_stream"),
		"use Config.Graphs":      withOption("enable_cuda_graph"),
	} {
		expectError(t, bad.Validate(), phrase)
	}
}

func TestListWithoutCUDA(t *testing.T) {
	damaged := filepath.Join(t.TempDir(), "libcudart.so")
	if err := os.WriteFile(damaged, []byte("not a library"), 0o600); err != nil {
		t.Fatal(err)
	}
	for _, path := range []string{damaged, damaged + ".absent"} {
		t.Setenv("ORTLANE_CUDART", path)
		_, err := device.List()
		expectError(t, err, path)
		expectError(t, err, "install NVIDIA's driver and CUDA")
	}
}
