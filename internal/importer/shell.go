package importer

import (
	"errors"
	"path"
	"regexp"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"
)

var startsEngine = regexp.MustCompile(`(?m)^[^#\n]*(vllm\s+serve|vllm\.entrypoints|(docker|podman)\s+run)`)

// script follows commands as a shell would, as far as that can be done without running one.
func (r *reader) script(s *scope, text string) {
	if s.depth++; s.depth > maxDepth {
		r.fail("it has shells or scripts more than %d deep, which is the limit: give the command that starts vLLM", maxDepth)
		return
	}
	defer func() { s.depth-- }()
	text = tidy(text)
	file, err := syntax.NewParser().Parse(strings.NewReader(text), "")
	if err != nil {
		failure, _ := errors.AsType[syntax.ParseError](err) // whose words may quote a secret
		r.fail("line %d is not one that a shell could read: close its quotes, put JSON in single quotes, and take out any prose", max(1, failure.Pos.Line()))
		return
	}
	for _, statement := range file.Stmts {
		r.statement(s, statement, text)
	}
}

func (r *reader) statement(s *scope, statement *syntax.Stmt, text string) {
	if !r.step() {
		return
	}
	before := r.found
	switch c := statement.Cmd.(type) {
	case nil:
	case *syntax.CallExpr:
		r.call(s, c)
	case *syntax.DeclClause:
		r.assign(s, c.Args, c.Variant.Value == "export" || slices.ContainsFunc(c.Args, exportFlag))
	case *syntax.BinaryCmd:
		r.statement(s, c.X, text)
		if hasTest(c.X) && onlyAssigns(c.Y) {
			r.compound(s, c.Y, text)
		} else {
			r.statement(s, c.Y, text)
		}
	case *syntax.TimeClause:
		if c.Stmt != nil {
			r.statement(s, c.Stmt, text)
		}
	default:
		r.compound(s, statement, text)
	}
	if r.found != before && len(statement.Redirs) > 0 {
		r.note("its redirection", "left out: `launcherctl logs %s` shows the output", r.Name)
	}
}

func exportFlag(a *syntax.Assign) bool {
	return a.Name == nil && a.Value != nil && strings.HasPrefix(a.Value.Lit(), "-") && strings.Contains(a.Value.Lit(), "x")
}

func hasTest(statement *syntax.Stmt) bool {
	for node := range syntax.Preorder(statement) {
		switch c := node.(type) {
		case *syntax.TestClause:
			return true
		case *syntax.CallExpr:
			if len(c.Args) > 0 && (c.Args[0].Lit() == "[" || c.Args[0].Lit() == "test") {
				return true
			}
		}
	}
	return false
}

func onlyAssigns(statement *syntax.Stmt) bool {
	call, isCall := statement.Cmd.(*syntax.CallExpr)
	_, declares := statement.Cmd.(*syntax.DeclClause)
	return declares || isCall && len(call.Args) == 0
}

// compound passes over an `if`, a loop or a function. What it may set is no longer known.
func (r *reader) compound(s *scope, statement *syntax.Stmt, text string) {
	end := min(int(statement.End().Offset()), len(text))
	if startsEngine.MatchString(text[min(int(statement.Pos().Offset()), end):end]) {
		r.fail("line %d starts vLLM inside an `if`, a loop or a function, which only a shell can follow: give that command alone", statement.Pos().Line())
	}
	r.note("an `if`, a loop or a function", "not followed")
	for node := range syntax.Preorder(statement) {
		if a, ok := node.(*syntax.Assign); ok && a.Name != nil {
			r.set(s, a.Name.Value, variable{text: unknowable, exported: true})
		}
	}
}

func (r *reader) assign(s *scope, assigns []*syntax.Assign, export bool) {
	for _, a := range assigns {
		if a.Name == nil { // a flag of `declare`
			continue
		}
		old, known := s.vars[a.Name.Value]
		v := variable{exported: export || s.exportAll}
		switch {
		case a.Naked && known:
			v.text, v.filed = old.text, old.filed
		case a.Naked:
			v.text = hole(a.Name.Value)
		case a.Array != nil || a.Index != nil:
			v.text = unknowable
		case a.Append:
			v.text = r.spend(old.text) + r.text(s, a.Value)
		default:
			v.text = r.text(s, a.Value)
		}
		r.set(s, a.Name.Value, v)
	}
}

var allExport = regexp.MustCompile(` ([-+])[a-zA-Z]*(a|o allexport)`)

func (r *reader) call(s *scope, c *syntax.CallExpr) {
	var words []string
	for _, word := range c.Args {
		words = append(words, r.fields(s, word)...)
	}
	if len(words) == 0 {
		r.assign(s, c.Assigns, false)
		return
	}
	switch last := words[len(words)-1]; words[0] {
	case "echo", "printf": // these change nothing of vLLM's
	case "set":
		if option := allExport.FindStringSubmatch(strings.Join(words, " ")); option != nil {
			s.exportAll = option[1] == "-"
		}
	case "unset":
		for _, name := range words[1:] {
			delete(s.vars, name)
		}
	case "cd":
		if len(words) == 1 {
			last = "~"
		}
		s.dir = s.absolute(last)
	case "source", ".":
		r.include(s, s.absolute(last))
	default:
		child := s.child()
		r.assign(child, c.Assigns, true)
		r.command(child, words)
	}
}

// include is `source`. It follows only a virtual environment and a file of variables. A profile holds far more than is wanted.
func (r *reader) include(s *scope, file string) {
	switch name := path.Base(file); {
	case name == "activate":
		s.venv = path.Dir(file)
	case strings.Contains(name, "env") && s.box == nil && r.exists(file):
		before := s.child()
		r.script(s, r.need(file, "the sourced file"))
		for name, v := range s.vars {
			v.filed = v.filed || v != before.vars[name]
			s.vars[name] = v
		}
	default:
		r.note("source "+file, "not read: put any variable that vLLM needs from it in `env`")
	}
}
