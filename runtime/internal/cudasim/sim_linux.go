package cudasim

import (
	"context"
	"embed"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/ortlane/ortlane/internal/ortlib"
)

//go:embed c
var sources embed.FS

// Devices is the number of GPUs that the stand-in has.
const Devices = 2

// Sim is a built stand-in.
type Sim struct {
	Library string // its path
	rows    []string
	board   []atomic.Int64
}

const boardFile = "board"

// Open returns the stand-in that is built in dir, with its board reset. Processes that
// share one must not use it at the same time.
func Open(dir string) (*Sim, error) {
	s := &Sim{Library: filepath.Join(dir, "libcudasim.so")}
	if err := s.mapBoard(filepath.Join(dir, boardFile)); err != nil {
		return nil, err
	}
	s.Reset()
	return s, nil
}

// Build compiles the stand-in into dir, around the real ONNX Runtime that it finds or fetches.
func Build(ctx context.Context, dir string) (*Sim, error) {
	genuine, err := ortlib.Load(ctx, ortlib.Options{Download: true}, func(path string) (string, error) {
		_, err := os.Stat(path)
		return path, err
	})
	if err != nil {
		return nil, err
	}
	if err := os.CopyFS(dir, sources); err != nil {
		return nil, err
	}
	s, err := Open(dir)
	if err != nil {
		return nil, err
	}
	return s, Compile(ctx, "-shared", "-fPIC", "-pthread", "-Wall", "-Werror", "-Wl,-Bsymbolic", "-o", s.Library,
		"-DBOARD_PATH="+strconv.Quote(filepath.Join(dir, boardFile)), "-DREAL_ORT_PATH="+strconv.Quote(genuine),
		filepath.Join(dir, "c", "cudart.c"), filepath.Join(dir, "c", "provider.c"), "-ldl")
}

// Compile runs the C compiler that cgo uses, with the headers of package cgo in reach.
func Compile(ctx context.Context, args ...string) error {
	compiler, err := exec.CommandContext(ctx, "go", "env", "CC").Output()
	headers, listErr := exec.CommandContext(ctx, "go", "list", "-find", "-f", "{{.Dir}}", "github.com/ortlane/ortlane/bindings/cgo").Output()
	if err := errors.Join(err, listErr); err != nil {
		return fmt.Errorf("asking go for the C compiler and the headers: %w", err)
	}
	words := slices.Concat(strings.Fields(string(compiler)), []string{"-I", strings.TrimSpace(string(headers))}, args)
	if out, err := exec.CommandContext(ctx, words[0], words[1:]...).CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", words[0], err, out)
	}
	return nil
}

func (s *Sim) mapBoard(path string) error {
	header, err := sources.ReadFile("c/board.h")
	if err != nil {
		return err
	}
	for _, match := range regexp.MustCompile(`(?m)^  (\w+),$`).FindAllSubmatch(header, -1) {
		s.rows = append(s.rows, string(match[1]))
	}
	cells := len(s.rows) * Devices
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	defer file.Close()
	if err := file.Truncate(int64(8 * cells)); err != nil {
		return err
	}
	// The mapping lasts as long as the library, which is never unloaded.
	data, err := unix.Mmap(int(file.Fd()), 0, 8*cells, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		return err
	}
	s.board = unsafe.Slice((*atomic.Int64)(unsafe.Pointer(&data[0])), cells)
	return nil
}

// Cell returns a device's counter or fault, by its name in c/board.h.
func (s *Sim) Cell(row string, device int) *atomic.Int64 {
	at := slices.Index(s.rows, row)
	if at < 0 {
		panic("the board has no row " + row)
	}
	return &s.board[at*Devices+device]
}

// Reset sets every counter and fault to zero.
func (s *Sim) Reset() {
	for i := range s.board {
		s.board[i].Store(0)
	}
}
