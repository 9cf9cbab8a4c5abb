package atomicfile_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/ortlane/ortlane/x/atomicfile"
)

func Example() {
	dir, err := os.MkdirTemp("", "example")
	if err != nil {
		log.Fatal(err)
	}
	path := filepath.Join(dir, "answer.txt")
	file, err := atomicfile.Create(path)
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(dir)

	fmt.Fprint(file, "42")
	_, err = os.Stat(path)
	fmt.Println("absent:", os.IsNotExist(err))
	fmt.Println("commit:", file.Commit(context.Background()))
	saved, err := os.ReadFile(path)
	fmt.Println(string(saved), err)
	// Output:
	// absent: true
	// commit: <nil>
	// 42 <nil>
}
