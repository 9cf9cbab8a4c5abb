package godocs_test

import (
	"context"
	"fmt"
	"log"
	"strings"

	"github.com/ortlane/ortlane/examples/pipeline/godocs"
)

func ExampleParagraphs() {
	for paragraph, err := range godocs.Paragraphs(context.Background()) {
		if err != nil {
			log.Fatal(err)
		}
		if strings.HasPrefix(paragraph, "Package bufio") {
			fmt.Println(strings.SplitAfter(paragraph, ".")[0])
			break
		}
	}
	// Output: Package bufio implements buffered I/O.
}
