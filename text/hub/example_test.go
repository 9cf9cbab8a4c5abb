package hub_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log"
	"path/filepath"

	"github.com/ortlane/ortlane/text/hub"
)

func Example() {
	ctx := context.Background()
	// A name such as "Xenova/all-MiniLM-L6-v2" or "Xenova/all-MiniLM-L6-v2@main" works as a folder does.
	repo, err := hub.Open(ctx, "testdata/model", hub.Options{})
	if err != nil {
		log.Fatal(err)
	}
	for _, name := range []string{"config.json", "modules.json"} {
		path, err := repo.File(ctx, name)
		switch {
		case errors.Is(err, fs.ErrNotExist):
			fmt.Println("there is no", name)
		case err != nil:
			log.Fatal(err)
		default:
			fmt.Println(filepath.ToSlash(path))
		}
	}
	// Output:
	// testdata/model/config.json
	// there is no modules.json
}
