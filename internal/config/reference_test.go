package config

import (
	"go/ast"
	"go/parser"
	"go/token"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"launcherd/internal/docpage"
	"launcherd/internal/golden"
)

const reference = "../../docs/configuration.md"

// An entry is what the comment above a key says of it.
type entry struct{ key, unset, meaning string }

// entries reads the schema's comments, by the scope's name without its "Keys".
func entries(t *testing.T) map[string][]entry {
	t.Helper()
	scopes := map[string][]entry{}
	for _, name := range []string{"schema.go", "schema_model.go"} {
		set := token.NewFileSet()
		file, err := parser.ParseFile(set, name, nil, parser.ParseComments)
		if err != nil {
			t.Fatal(err)
		}
		above, scope := map[int]string{}, ""
		for _, group := range file.Comments {
			above[set.Position(group.End()).Line+1] = group.Text()
		}
		for node := range ast.Preorder(file) {
			switch node := node.(type) {
			case *ast.ValueSpec:
				scope = strings.TrimSuffix(node.Names[0].Name, "Keys")
			case *ast.KeyValueExpr:
				if literal, ok := node.Key.(*ast.BasicLit); ok {
					key, _ := strconv.Unquote(literal.Value)
					meaning, unset, found := strings.Cut(above[set.Position(node.Pos()).Line], ".\nDefault: ")
					if found {
						scopes[scope] = append(scopes[scope], entry{key, strings.TrimSpace(unset), meaning})
					} else if scope != "node" || !slices.Contains(namedTables, key) {
						t.Errorf("%s needs a comment: its meaning with a full stop, then a line that begins with Default:", key)
					}
				}
			}
		}
	}
	return scopes
}

func TestGeneratedReferenceOfKeys(t *testing.T) {
	listed := len(namedTables)
	for scope, keys := range entries(t) {
		rows := [][]string{{"Key", "Default", "Meaning"}}
		for _, e := range keys {
			rows = append(rows, []string{"`" + e.key + "`", e.unset, e.meaning})
		}
		golden.Part(t, reference, scope, docpage.Table(rows))
		listed += len(keys)
	}
	equal(t, listed, len(everyKey))
}

func TestTheStatedDefaultsAreTheRealOnes(t *testing.T) {
	const plugin, dynamo = "[plugins.p]\ncommand = 'vllm'\n", "[runtimes.d]\nkind = 'dynamo'\ncommand = '/bin/sh'\n"
	tables := map[string]string{"node": "", "model": dynamo + gemma, "plugin": plugin, "runtime": gemma + "[runtimes.default]\n", "key": "[keys.k]\nfile = 'secret'\n"}
	// The keys that mean something only beside another.
	needs := map[string]string{
		"idle_timeout":          "load = 'on-demand'\n",
		"admission.queue_depth": "admission.detector = 'utilization'\n",
		"admission.kv_usage":    "admission.detector = 'utilization'\n",
		"routing.kv_events":     "runtime = 'd'\n",
		"prefill.replicas":      "runtime = 'd'\nprefill.tensor_parallel = 1\n",
		"long_replicas":         "most_model_len = 100\nreplicas = 3\n",
		"admission.headroom":    "admission.concurrency = 9\n",
		"tuning.restart_after":  "replicas = 2\ntuning.policy = 'adaptive'\ntuning.restarts = true\n",
	}
	literal := regexp.MustCompile("^`([^`]+)`$")
	for scope, keys := range entries(t) {
		for _, e := range keys {
			stated := literal.FindStringSubmatch(e.unset)
			if stated == nil {
				continue
			}
			t.Run(scope+"/"+e.key, func(t *testing.T) {
				dir := home(t, files{"secret": "12345678"})
				read := func(line string) *Config {
					write(t, dir, files{"main.toml": tables[scope] + needs[e.key] + line})
					c, err := Load(filepath.Join(dir, "main.toml"))
					if err != nil {
						t.Fatal(err)
					}
					for i := range c.Models {
						c.Models[i].Limits = c.Models[i].Limits.OrDefault()
					}
					return c
				}
				equal(t, read(e.key+" = "+stated[1]), read(""))
			})
		}
	}
}

func TestTheExamplesOfTheReferenceLoad(t *testing.T) {
	page, err := readText(reference)
	examples := regexp.MustCompile("(?s)```toml\n(.*?)```").FindAllStringSubmatch(page, -1)
	if len(examples) == 0 {
		t.Fatalf("the reference has no examples: %v", err)
	}
	for _, example := range examples {
		load(t, files{"main.toml": example[1], "secrets.env": "", "keys/webui": "12345678", "keys/pipeline": "87654321"})
	}
}
