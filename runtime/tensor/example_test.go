package tensor_test

import (
	"fmt"

	"github.com/ortlane/ortlane/runtime/tensor"
)

func ExampleNew() {
	fmt.Println(tensor.New("ids", []int64{101, 2023, 102}, 1, 3))
	fmt.Println(tensor.New("rate", []int64{16000}))
	fmt.Println(tensor.New("ids", []int64{101, 102}, 1, 3).Err())
	// Output:
	// "ids" int64[1 3]
	// "rate" int64[]
	// tensor "ids": shape [1 3] needs 3 elements, but the slice has 2
}

func ExampleData() {
	outputs := tensor.List{tensor.New("score", []float32{0.25}, 1, 1)}
	fmt.Println(tensor.Data[float32](outputs.Get("score")))
	fmt.Println(tensor.Data[float64](outputs.Get("score")))
	fmt.Println(tensor.Data[float32](outputs.Get("logits")))
	// Output:
	// [0.25] <nil>
	// [] tensor "score" holds float32, not float64
	// [] tensor "logits": not found in the list, which has ["score"]
}

func ExampleFromBytes() {
	// 1, 2 and 3, two to a byte, the first in the low bits.
	nibbles := tensor.FromBytes("x", tensor.Uint4, []byte{0x21, 0x03}, 3)
	fmt.Println(nibbles, len(nibbles.Bytes()))
	// Output: "x" uint4[3] 2
}

func ExampleNewF16() {
	x := tensor.New("x", []tensor.F16{tensor.NewF16(0.1)}, 1)
	halves, _ := tensor.Data[tensor.F16](x)
	fmt.Println(x, halves[0].Float32())
	// Output: "x" float16[1] 0.099975586
}

func ExampleSequence() {
	texts := tensor.NewSequence("texts", tensor.New("", []int64{7, 8}, 2), tensor.New("", []int64{9}, 1))
	items, _ := tensor.Sequence(texts)
	for _, item := range items {
		fmt.Println(tensor.Data[int64](item))
	}
	// Output:
	// [7 8] <nil>
	// [9] <nil>
}

func ExampleMaps() {
	// ZipMap gives this for a batch of two rows.
	labels := tensor.New("", []string{"ham", "spam"}, 2)
	probabilities := tensor.NewSequence("probabilities",
		tensor.NewMap("", labels, tensor.New("", []float32{0.9, 0.1}, 2)),
		tensor.NewMap("", labels, tensor.New("", []float32{0.3, 0.7}, 2)))

	fmt.Println(tensor.Maps[string, float32](probabilities))
	// Output: [map[ham:0.9 spam:0.1] map[ham:0.3 spam:0.7]] <nil>
}
