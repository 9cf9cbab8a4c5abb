// Package godocs offers real text that every Go user has: the standard library's doc comments.
//
// It is part of an example, not of ortlane's API, and may change: copy it.
package godocs

import (
	"context"
	"fmt"
	"go/ast"
	"go/doc/comment"
	"go/parser"
	"go/token"
	"iter"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// packages are widely used and on varied subjects. Together they give about 2,000 paragraphs.
var packages = strings.Fields(`archive/zip bufio compress/gzip container/heap context crypto/rand database/sql
	encoding/base64 encoding/csv errors flag fmt image io log/slog maps math/rand/v2 net/http net/url os os/exec os/signal
	path/filepath regexp slices sort strconv strings sync time unicode/utf8`)

// minWords leaves out remarks too slight to be worth a search.
const minWords = 8

// Paragraphs yields the prose paragraphs that document the packages and their exported names
// in the installed Go, each on one line, in a fixed order and without repeats. An error ends it.
func Paragraphs(ctx context.Context) iter.Seq2[string, error] {
	return func(yield func(string, error) bool) {
		root, err := goRoot(ctx)
		if err != nil {
			yield("", err)
			return
		}
		paragraphs(filepath.Join(root, "src"), packages)(yield)
	}
}

// All returns all of [Paragraphs].
func All(ctx context.Context) ([]string, error) {
	var all []string
	for text, err := range Paragraphs(ctx) {
		if err != nil {
			return nil, err
		}
		all = append(all, text)
	}
	return all, nil
}

func goRoot(ctx context.Context) (string, error) {
	if root := os.Getenv("GOROOT"); root != "" {
		return root, nil
	}
	root, err := exec.CommandContext(ctx, "go", "env", "GOROOT").Output()
	if err != nil {
		return "", fmt.Errorf("finding Go's standard library (put go on the PATH, or set GOROOT): %w", err)
	}
	return strings.TrimSpace(string(root)), nil
}

func paragraphs(src string, packages []string) iter.Seq2[string, error] {
	return func(yield func(string, error) bool) {
		seen := map[string]bool{} // files for different systems repeat their comments
		for _, pkg := range packages {
			docs, err := packageDocs(filepath.Join(src, pkg))
			if err != nil {
				yield("", fmt.Errorf("reading Go's standard library: %w", err))
				return
			}
			for _, doc := range docs {
				for _, text := range prose(doc) {
					if !seen[text] && !yield(text, nil) {
						return
					}
					seen[text] = true
				}
			}
		}
	}
}

func packageDocs(dir string) ([]*ast.CommentGroup, error) {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	var docs []*ast.CommentGroup
	for _, entry := range entries {
		name := entry.Name()
		// h2_bundle.go is a private copy of another module, under names that look exported.
		if !strings.HasSuffix(name, ".go") || strings.HasSuffix(name, "_test.go") || strings.HasSuffix(name, "_bundle.go") {
			continue
		}
		file, err := parser.ParseFile(token.NewFileSet(), filepath.Join(dir, name), nil, parser.ParseComments|parser.SkipObjectResolution)
		if err != nil {
			return nil, err
		}
		if file.Name.Name == "main" || !ast.FileExports(file) && file.Doc == nil {
			continue
		}
		docs = append(docs, file.Doc)
		for _, decl := range file.Decls {
			switch decl := decl.(type) {
			case *ast.FuncDecl:
				if hasExportedReceiver(decl) {
					docs = append(docs, decl.Doc)
				}
			case *ast.GenDecl:
				docs = append(docs, decl.Doc)
			}
		}
	}
	return docs, nil
}

// hasExportedReceiver reports whether f has no receiver, or one of an exported type.
func hasExportedReceiver(f *ast.FuncDecl) bool {
	if f.Recv != nil {
		for node := range ast.Preorder(f.Recv.List[0].Type) {
			if name, ok := node.(*ast.Ident); ok {
				return name.IsExported()
			}
		}
	}
	return true
}

// prose returns a comment's paragraphs, without its headings, lists and code.
func prose(doc *ast.CommentGroup) []string {
	parser := comment.Parser{LookupSym: func(string, string) bool { return true }} // turns [Name] into Name
	var texts []string
	for _, block := range parser.Parse(doc.Text()).Content {
		if _, ok := block.(*comment.Paragraph); ok {
			plain := new(comment.Printer).Text(&comment.Doc{Content: []comment.Block{block}})
			if words := strings.Fields(string(plain)); len(words) >= minWords {
				texts = append(texts, strings.Join(words, " "))
			}
		}
	}
	return texts
}
