package weightcache_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/ortlane/ortlane/runtime/tensor"
	"github.com/ortlane/ortlane/runtime/weightcache"
)

func Example() {
	dir, err := os.MkdirTemp("", "weights")
	check(err)
	defer os.RemoveAll(dir)
	path := filepath.Join(dir, "embeddings.bin")
	check(os.WriteFile(path, tensor.New("", []float32{1, 2, 3, 4, 5, 6}, 6).Bytes(), 0o600))

	ctx := context.Background()
	first, err := weightcache.Map(ctx, path)
	check(err)
	defer first.Close()
	second, err := weightcache.Map(ctx, path)
	check(err)
	defer second.Close()

	row, err := second.Tensor(weightcache.Weight{Name: "row", Type: tensor.Float32, Shape: []int{3}, Offset: 12})
	check(err)
	values, err := tensor.Data[float32](row)
	check(err)
	stats := weightcache.ReadStats()
	fmt.Println(values, "from", stats.Files, "mapping with", stats.References, "references")
	// Output: [4 5 6] from 1 mapping with 2 references
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
