package progress_test

import (
	"os"

	"github.com/ortlane/ortlane/x/progress"
)

func Example() {
	line := progress.New(os.Stdout, 0)
	line.Show(func() string { return "1 of 2" }) // only on a terminal
	line.Printf("%d done", 2)
	// Output: 2 done
}
