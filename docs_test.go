package ortlane_test

import (
	"fmt"
	"go/ast"
	"go/importer"
	"go/parser"
	"go/scanner"
	"go/token"
	"go/types"
	"io"
	"maps"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// A Go block of the manual is a whole file, or a fragment: imports, then declarations and
// statements in any order. A fragment may leave names unused, and may use without declaring them
// the packages in fragmentImports, the names in fragmentScope, and what earlier blocks of its page
// declare. A comment before the block declares more:
//
//	<!-- go: var texts []string -->
//
// Code for another module, which cannot be compiled here, is marked with <!-- go: other module -->.

var fragmentImports = map[string]string{
	"ortprom": module + "/integrations/prometheus", "ortotel": module + "/integrations/otel", "ortnats": module + "/integrations/nats",
	"nats": "github.com/nats-io/nats.go", "jetstream": "github.com/nats-io/nats.go/jetstream", "errgroup": "golang.org/x/sync/errgroup",
	"runtime": module + "/runtime", "cgo": module + "/bindings/cgo", "http": "net/http", "slog": "log/slog", "json": "encoding/json",
}

func init() {
	for _, name := range strings.Fields("tensor device alloc lane weightcache") {
		fragmentImports[name] = module + "/runtime/" + name
	}
	for _, name := range strings.Fields("bufio bytes context errors fmt io log maps math os slices strings sync time") {
		fragmentImports[name] = name
	}
}

const fragmentScope = `
var (
	ctx      context.Context
	err      error
	logger   *slog.Logger
	rt       *runtime.Runtime
	m, model *runtime.Model
)`

func pages(t *testing.T) []string {
	return append(must(filepath.Glob("docs/*.md"))(t), "README.md", "CHANGELOG.md")
}

func readPage(t *testing.T, path string) string {
	return strings.ReplaceAll(string(must(os.ReadFile(path))(t)), "\r\n", "\n")
}

// block is a Go block of a page.
type block struct {
	page        string
	line        int
	given, code string
}

var goBlock = regexp.MustCompile("(?ms)^(?:<!-- go: ([^\n]*) -->\\s*)?[ \t]*```go\n(.*?)^[ \t]*```")

func blocksOf(page, text string) (blocks []block) {
	for _, at := range goBlock.FindAllStringSubmatchIndex(text, -1) {
		b := block{page: page, line: 1 + strings.Count(text[:at[4]], "\n"), code: text[at[4]:at[5]]}
		if at[2] >= 0 {
			b.given = text[at[2]:at[3]]
		}
		if b.given != "other module" {
			blocks = append(blocks, b)
		}
	}
	return blocks
}

// split sorts a fragment's outermost items into imports, other declarations and statements.
func (b block) split() (imports, declarations, statements string) {
	var s scanner.Scanner
	file := token.NewFileSet().AddFile("", -1, len(b.code))
	s.Init(file, []byte(b.code), nil, 0)
	for pos, tok, _ := s.Scan(); tok != token.EOF; pos, tok, _ = s.Scan() {
		first, start, depth, inHeader := tok, pos, 0, false
		for ; tok != token.EOF && (tok != token.SEMICOLON || depth > 0 || inHeader); pos, tok, _ = s.Scan() {
			switch tok {
			case token.IF, token.FOR, token.SWITCH:
				inHeader = inHeader || depth == 0
			case token.LPAREN, token.LBRACK, token.LBRACE:
				inHeader = inHeader && (depth > 0 || tok != token.LBRACE)
				depth++
			case token.RPAREN, token.RBRACK, token.RBRACE:
				depth--
			}
		}
		text := b.code[file.Offset(start):file.Offset(pos)]
		item := fmt.Sprintf("\n//line %s:%d\n%s\n", b.page, b.line+file.Line(start)-1, text)
		switch first {
		case token.IMPORT:
			imports += item
		case token.FUNC, token.TYPE, token.CONST:
			declarations += item
		default:
			statements += item
		}
	}
	return imports, declarations, statements
}

// source returns a block as a Go file, and whether it was one already.
func (b block) source() (string, bool) {
	if _, err := parser.ParseFile(token.NewFileSet(), "", b.code, parser.PackageClauseOnly); err == nil {
		return fmt.Sprintf("//line %s:%d\n%s", b.page, b.line, b.code), true
	}
	imports, declarations, statements := b.split()
	return fmt.Sprintf("package manual\n%s\n//line %s:%d\n%s\n%s\nfunc _() {%s}\n", imports, b.page, b.line, b.given, declarations, statements), false
}

// compiler checks blocks against the compiled packages.
type compiler struct {
	files    *token.FileSet
	importer types.Importer
}

func newCompiler(t *testing.T, blocks []block) compiler {
	paths := slices.Collect(maps.Values(fragmentImports))
	for _, b := range blocks {
		source, _ := b.source()
		file, _ := parser.ParseFile(token.NewFileSet(), "", source, parser.ImportsOnly) // check reports any error.
		for _, spec := range file.Imports {
			paths = append(paths, strings.Trim(spec.Path.Value, `"`))
		}
	}
	compiled := map[string]string{}
	for _, line := range goList(t, append([]string{"-e", "-export", "-f", "{{.ImportPath}} {{.Export}}"}, paths...)...) {
		path, file, _ := strings.Cut(line, " ")
		compiled[path] = file
	}
	files := token.NewFileSet()
	return compiler{files, importer.ForCompiler(files, "gc", func(path string) (io.ReadCloser, error) { return os.Open(compiled[path]) })}
}

// A fragment has no function of its own, whose results a return could be checked against.
var excusedInFragments = regexp.MustCompile(`and not used|is not used|too many return values`)

// check returns a block's faults, and adds what it declares to known.
func (c compiler) check(b block, known map[string]types.Object) (faults []error) {
	source, whole := b.source()
	file, err := parser.ParseFile(c.files, "", source, parser.SkipObjectResolution)
	if err != nil {
		return []error{err}
	}
	pkg := types.NewPackage("manual", file.Name.Name)
	if !whole {
		for name, object := range known {
			if !declares(file, name) {
				pkg.Scope().Insert(object)
			}
		}
		for name, path := range fragmentImports {
			if pkg.Scope().Lookup(name) == nil && !declares(file, name) {
				file.Decls = slices.Insert(file.Decls, 0, importOf(name, path, file.Package))
			}
		}
	}
	config := types.Config{Importer: c.importer, Error: func(err error) {
		if whole || !excusedInFragments.MatchString(err.Error()) {
			faults = append(faults, err)
		}
	}}
	info := &types.Info{Scopes: map[ast.Node]*types.Scope{}}
	_ = types.NewChecker(&config, c.files, pkg, info).Files([]*ast.File{file}) // Error has had them all.
	if !whole {
		for _, scope := range []*types.Scope{pkg.Scope(), info.Scopes[file.Decls[len(file.Decls)-1].(*ast.FuncDecl).Type]} {
			for _, name := range scope.Names() {
				known[name] = scope.Lookup(name)
			}
		}
	}
	return faults
}

func importOf(name, path string, at token.Pos) ast.Decl {
	spec := &ast.ImportSpec{Name: &ast.Ident{Name: name, NamePos: at}, Path: &ast.BasicLit{Kind: token.STRING, Value: `"` + path + `"`, ValuePos: at}}
	return &ast.GenDecl{TokPos: at, Tok: token.IMPORT, Specs: []ast.Spec{spec}}
}

// declares reports whether a file imports or declares name, outside its functions.
func declares(file *ast.File, name string) (found bool) {
	ast.Inspect(file, func(node ast.Node) bool {
		switch node := node.(type) {
		case *ast.ImportSpec:
			unnamed := strings.TrimSuffix(path.Base(strings.Trim(node.Path.Value, `"`)), ".go")
			found = found || node.Name == nil && unnamed == name || node.Name != nil && node.Name.Name == name
		case *ast.ValueSpec:
			found = found || slices.ContainsFunc(node.Names, func(id *ast.Ident) bool { return id.Name == name })
		case *ast.TypeSpec:
			found = found || node.Name.Name == name
		case *ast.FuncDecl:
			found = found || node.Recv == nil && node.Name.Name == name
			return false
		}
		return true
	})
	return found
}

// checkPage returns the faults of one page's blocks.
func (c compiler) checkPage(blocks []block) []error {
	known := map[string]types.Object{}
	faults := c.check(block{page: "fragmentScope", line: 1, code: fragmentScope}, known)
	for _, b := range blocks {
		faults = append(faults, c.check(b, known)...)
	}
	return faults
}

func TestTheManualsCodeCompiles(t *testing.T) {
	var byPage [][]block
	for _, page := range pages(t) {
		byPage = append(byPage, blocksOf(page, readPage(t, page)))
	}
	all := slices.Concat(byPage...)
	if len(all) == 0 {
		t.Fatal("the manual has no code")
	}
	c := newCompiler(t, all)
	for _, blocks := range byPage {
		for _, fault := range c.checkPage(blocks) {
			t.Error(fault)
		}
	}

	for code, want := range map[string]string{
		"x := 1\nmodel.Predict(ctx, x)":                      "page:3: model.Predict undefined",
		"if _, err := rt.Load(ctx); err != nil {\n}":         "page:2: not enough arguments",
		"func f() { _ = runtime.ModelConfig{Workers: 2} }":   "unknown field Workers",
		"package main\nimport \"os\"\nfunc main() {}":        "imported and not used",
		"package main\nfunc main() { _ = tensor.Float32 }":   "undefined: tensor",
		"y := 1\n```\n```go\nmodel.Infer(ctx, y)":            "page:5: cannot use y",
		"```\n<!-- go: var y int -->\n```go\nrt.Shutdown(y)": "cannot use y",
		"for {": "expected",
	} {
		if got := fmt.Sprint(c.checkPage(blocksOf("page", "```go\n"+code+"\n```\n"))); !strings.Contains(got, want) {
			t.Errorf("faulty code %q gives %s, want %q", code, got, want)
		}
	}
}
