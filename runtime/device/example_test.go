package device_test

import (
	"fmt"
	"log"

	"github.com/ortlane/ortlane/runtime/device"
)

func ExampleParse() {
	devices, err := device.Parse("cpu,cuda:1")
	if err != nil {
		log.Fatal(err)
	}
	for _, d := range devices {
		fmt.Println(d.Name())
	}
	// Output:
	// cpu
	// cuda:1
}

func ExampleCUDA() {
	gpu := device.CUDA(0)
	gpu.Arena.MaxBytes = 1 << 30
	gpu.Options = map[string]string{"use_tf32": "1"}
	fmt.Println(gpu.Name(), gpu.Validate())
	// Output: cuda:0 <nil>
}

// Every GPU, or else the CPU. The fall-back is the program's choice: a runtime never makes it.
func ExampleList() {
	gpus, err := device.List()
	if err != nil {
		fmt.Println("using the CPU:", err)
	}
	var devices []device.Config // for runtime.Config; nil means the CPU
	for _, gpu := range gpus {
		fmt.Printf("%s: %s, %d MiB\n", gpu.Config.Name(), gpu.Product, gpu.MemoryBytes>>20)
		devices = append(devices, gpu.Config)
	}
	fmt.Println(len(devices), "GPUs")
}
