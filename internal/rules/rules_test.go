// Package rules holds the architecture's rules as tests.
package rules

import (
	"encoding/json"
	"go/ast"
	"go/parser"
	"go/token"
	"io"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"launcherd/internal/golden"
)

type pkg struct {
	ImportPath, Name, Dir, Doc string
	GoFiles, Imports, Deps     []string
}

var listed = sync.OnceValues(func() (packages []pkg, err error) {
	out, err := exec.Command("go", "list", "-json", "../../...").Output()
	for decoder := json.NewDecoder(strings.NewReader(string(out))); err == nil; {
		var p pkg
		if err = decoder.Decode(&p); err == nil && len(p.GoFiles) > 0 {
			packages = append(packages, p)
		}
	}
	if err == io.EOF { //nolint:errorlint // the decoder does not wrap it
		err = nil
	}
	return packages, err
})

func packages(t *testing.T) []pkg {
	t.Helper()
	packages, err := listed()
	if err != nil || len(packages) == 0 {
		t.Fatalf("cannot list the packages: %v", err)
	}
	return packages
}

func within(path, root string) bool { return path == root || strings.HasPrefix(path, root+"/") }

func TestImportsKeepThePartsApart(t *testing.T) {
	const nvml = "github.com/NVIDIA/go-nvml"
	for _, rule := range []struct{ from, to, why string }{
		{"launcherd/launcher", "launcherd/admission", "processes and requests meet only in the daemon"},
		{"launcherd/admission", "launcherd/launcher", "processes and requests meet only in the daemon"},
		{"launcherd/internal/gateway", "launcherd/launcher", "no request may wait for the launcher"},
		{"launcherd/internal/fleet", "launcherd", "everything else is built on it"},
		{"launcherd/plugins", "launcherd/internal/fleet", "a plugin should need only the protocol"},
		{"launcherd/cmd/launcherctl", nvml, "it has to build without cgo"},
		{"launcherd/daemon", nvml, "NVML can hang or kill its caller, so only the probe calls it"},
	} {
		for _, p := range packages(t) {
			if i := slices.IndexFunc(p.Deps, func(dep string) bool { return within(dep, rule.to) }); i >= 0 && within(p.ImportPath, rule.from) {
				t.Errorf("%s depends on %s: %s", p.ImportPath, p.Deps[i], rule.why)
			}
		}
	}
}

func TestDecisionsDoNoIO(t *testing.T) {
	for _, p := range packages(t) {
		pure := slices.ContainsFunc([]string{"admission/internal", "launcher/internal/plan", "launcher/internal/placement", "internal/fleet",
			"internal/tune/policy", "internal/tune/served", "internal/tune/wizard"},
			func(root string) bool { return within(p.ImportPath, "launcherd/"+root) })
		for _, impure := range []string{"os", "os/exec", "net", "net/http", "syscall", "log/slog"} {
			if pure && slices.Contains(p.Imports, impure) {
				t.Errorf("%s imports %s", p.ImportPath, impure)
			}
		}
	}
}

func TestEveryPackageSaysWhatItIsFor(t *testing.T) {
	for _, p := range packages(t) {
		if p.Doc == "" {
			t.Errorf("%s has no package comment", p.ImportPath)
		}
	}
}

// Whatever is in the list is a promise: lines may be added, and never removed.
func TestGeneratedListOfExportedNames(t *testing.T) {
	var names []string
	for _, p := range packages(t) {
		if p.Name == "main" || strings.Contains(p.ImportPath+"/", "/internal/") {
			continue
		}
		for _, name := range p.GoFiles {
			file, err := parser.ParseFile(token.NewFileSet(), filepath.Join(p.Dir, name), nil, 0)
			if err != nil {
				t.Fatal(err)
			}
			for _, exported := range exports(file) {
				names = append(names, p.Name+"."+exported+"\n")
			}
		}
	}
	slices.Sort(names)
	golden.File(t, "testdata/exported.txt", strings.Join(names, ""))
}

func exports(file *ast.File) (names []string) {
	ast.FileExports(file)
	owner := ""
	ast.Inspect(file, func(node ast.Node) bool {
		var idents []*ast.Ident
		switch n := node.(type) {
		case *ast.FuncDecl:
			if n.Recv == nil {
				names = append(names, n.Name.Name)
			} else if receiver := receiverOf(n); receiver.IsExported() {
				names = append(names, receiver.Name+"."+n.Name.Name)
			}
			return false
		case *ast.TypeSpec:
			names, owner = append(names, n.Name.Name), n.Name.Name+"."
			return true
		case *ast.ValueSpec:
			idents, owner = n.Names, ""
		case *ast.Field:
			idents = n.Names
		default:
			return true
		}
		for _, ident := range idents {
			names = append(names, owner+ident.Name)
		}
		return false
	})
	return names
}

func receiverOf(method *ast.FuncDecl) *ast.Ident {
	for node := range ast.Preorder(method.Recv.List[0].Type) {
		if ident, ok := node.(*ast.Ident); ok {
			return ident
		}
	}
	return nil
}
