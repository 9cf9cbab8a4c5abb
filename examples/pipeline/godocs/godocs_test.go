package godocs

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func TestKeepsExportedProse(t *testing.T) {
	const source = `// Package p is here so that it has a package comment.
package p

// Box holds one value of any type,
// until [Box.Open] is called.
//
// # A heading with more than enough words to be counted
//
//	code with more than enough words to be counted too
//
// Too short.
type Box[T any] struct{}

// Open is a method of an exported generic type.
func (*Box[T]) Open() {}

// Open is a method of a type that nobody can name.
func (hidden) Open() {}

// hidden is not exported, so this is not documentation.
type hidden int
`
	dir := t.TempDir()
	for name, content := range map[string]string{
		"a.go": source, "b.go": source, "a_test.go": "// Package p has tests whose comments are not documentation.\npackage p",
	} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(content), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	var got []string
	for text, err := range paragraphs(dir, []string{"."}) {
		if err != nil {
			t.Fatal(err)
		}
		got = append(got, text)
	}
	want := []string{
		"Package p is here so that it has a package comment.",
		"Box holds one value of any type, until Box.Open is called.",
		"Open is a method of an exported generic type.",
	}
	if !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestInstalledLibrary(t *testing.T) {
	all, err := All(t.Context())
	if err != nil || len(all) < 1500 || len(all) > 3000 {
		t.Errorf("got %d paragraphs and %v, want about 2,000", len(all), err)
	}
	t.Setenv("GOROOT", t.TempDir())
	if _, err := All(t.Context()); err == nil || !strings.Contains(err.Error(), "standard library") {
		t.Errorf("with an empty GOROOT, got %v", err)
	}
}
