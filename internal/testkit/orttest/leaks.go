package orttest

import (
	"fmt"
	"os"
	"testing"

	"go.uber.org/goleak"

	"github.com/ortlane/ortlane/bindings/cgo"
)

// Main runs a package's tests and exits. It fails if they leave a goroutine or a native handle behind.
func Main(m *testing.M) {
	goleak.VerifyTestMain(m, goleak.Cleanup(func(code int) {
		if live := cgo.LiveHandles(); live != 0 && code == 0 {
			fmt.Fprintf(os.Stderr, "%d native handles were never released\n", live)
			code = 1
		}
		os.Exit(code)
	}))
}
