package text_test

import (
	"context"
	"fmt"
	"log"

	"github.com/ortlane/ortlane/runtime"
	"github.com/ortlane/ortlane/text"
)

func ExampleEmbedder() {
	ctx := context.Background()
	rt, err := runtime.Open(ctx, runtime.Config{Download: true})
	if err != nil {
		log.Fatal(err)
	}
	embedder, err := text.NewEmbedder(ctx, rt, "Xenova/all-MiniLM-L6-v2", text.Config{})
	if err != nil {
		log.Fatal(err)
	}
	vectors, err := embedder.Embed(ctx, "A cat sits on the mat.", "A kitten rests on a rug.", "Interest rates rose again.")
	if err != nil {
		log.Fatal(err)
	}
	defer rt.Close()

	info := embedder.Info()
	fmt.Println(embedder.Dimensions(), info.Pooling, info.Normalized, info.MaxTokens)
	for _, other := range vectors[1:] {
		var cosine float32 // the dot product, since this model's vectors have length 1
		for i, v := range vectors[0] {
			cosine += v * other[i]
		}
		fmt.Printf("%.3f\n", cosine)
	}
	// Output:
	// 384 [mean] true 256
	// 0.665
	// 0.007
}
