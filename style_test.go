package ortlane_test

import (
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"path/filepath"
	"strings"
	"testing"
)

func TestNoHeaderHasASideEffect(t *testing.T) {
	files := token.NewFileSet()
	err := filepath.WalkDir(".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() || !strings.HasSuffix(path, ".go") {
			return err
		}
		file, err := parser.ParseFile(files, path, nil, parser.SkipObjectResolution)
		if err != nil {
			return err
		}
		for node := range ast.Preorder(file) {
			if hasSideEffect(header(node)) {
				t.Errorf("%v: move the header's statement to a line of its own", files.Position(node.Pos()))
			}
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
}

// header returns the statement in the header of an if or a switch, or nil.
func header(node ast.Node) ast.Stmt {
	switch node := node.(type) {
	case *ast.IfStmt:
		return node.Init
	case *ast.SwitchStmt:
		return node.Init
	case *ast.TypeSwitchStmt:
		return node.Init
	}
	return nil
}

// hasSideEffect is false for a declaration, and for the usual v, err = f().
func hasSideEffect(statement ast.Stmt) bool {
	assignment, ok := statement.(*ast.AssignStmt)
	if !ok {
		return statement != nil
	}
	last, _ := assignment.Lhs[len(assignment.Lhs)-1].(*ast.Ident)
	return assignment.Tok != token.DEFINE && (last == nil || last.Name != "err" || len(assignment.Rhs) > 1)
}
