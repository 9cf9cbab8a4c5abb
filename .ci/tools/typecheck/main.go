// Typecheck checks the packages that it is given, and their tests, for the platform in GOOS and
// GOARCH. It compiles their C but no Go, and so takes a fraction of the time of go vet.
package main

import (
	"go/ast"
	"go/parser"
	"go/token"
	"log"
	"os"
	"strings"

	"golang.org/x/tools/go/packages"
)

func main() {
	log.SetFlags(0)
	config := &packages.Config{Mode: packages.LoadAllSyntax, Tests: true, ParseFile: parse}
	roots, err := packages.Load(config, os.Args[1:]...)
	if err != nil || len(roots) == 0 {
		log.Fatalf("%d packages loaded: %v", len(roots), err)
	}
	failed := false
	for _, pkg := range roots {
		for _, err := range pkg.Errors {
			log.Print(err)
			failed = true
		}
	}
	if failed {
		os.Exit(1)
	}
}

// parse drops the function bodies of other modules, which have a version in their path.
func parse(files *token.FileSet, path string, source []byte) (*ast.File, error) {
	file, err := parser.ParseFile(files, path, source, parser.SkipObjectResolution)
	if err == nil && strings.Contains(path, "@v") {
		for _, declaration := range file.Decls {
			if function, ok := declaration.(*ast.FuncDecl); ok {
				function.Body = nil
			}
		}
	}
	return file, err
}
