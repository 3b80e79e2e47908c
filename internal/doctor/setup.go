package doctor

import (
	"cmp"
	"context"
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"

	"github.com/dustin/go-humanize/english"

	"launcherd/internal/config"
	"launcherd/internal/paths"
)

// A setup is the configuration.
type setup struct {
	config *config.Config // never nil: where the files are at fault, it has only their places

	unread         config.Problems // why they could not be loaded
	errs, warnings config.Problems

	environment []byte // the service's file of variables
}

func readSetup(h Host) (s setup) {
	var err error
	if s.config, err = config.Load(h.Config); err != nil {
		s.config, s.unread = &config.Config{Path: h.Config}, problemsOf(err)
		s.config.StateDir, s.config.ControlSocket, _ = config.Places(h.Config) // its errors are among Load's
	}
	if h.Service != "" {
		s.environment, _ = os.ReadFile(filepath.Join(h.Root, paths.SystemEnv)) // it is optional
	}
	return s
}

func problemsOf(err error) config.Problems {
	if problems, ok := errors.AsType[config.Problems](err); ok {
		return problems
	}
	return config.Problems{{Message: err.Error()}}
}

func (s setup) read() bool { return s.unread == nil }

func (s *setup) check(ctx context.Context, h Host) {
	if !s.read() || h.Config == "" {
		return
	}
	var err error
	if s.errs, s.warnings, err = h.Check(ctx); err != nil {
		s.errs = problemsOf(err)
	}
}

// files returns those that the daemon reads, and whether each should be closed to other users.
func (s setup) files() map[string]bool {
	c, secret := s.config, map[string]bool{}
	for path := range c.Snapshot.Texts {
		secret[path] = true // an env_file, unless it is named below
	}
	keys, _, _ := config.ReadKeys(c.Path) // its faults are among the setup's own
	for _, k := range keys {
		secret[k.SecretFile] = false // the configuration has its own warning for these
	}
	for _, path := range append([]string{c.Path, c.Gateway.TLSCert}, c.Snapshot.Files...) {
		secret[path] = false
	}
	secret[c.Gateway.TLSKey] = true
	for path := range secret {
		if _, err := os.Stat(path); errors.Is(err, os.ErrNotExist) {
			delete(secret, path)
		}
	}
	return secret
}

func denied(p config.Problem) bool { return strings.Contains(p.Message, syscall.EACCES.Error()) }

func (s setup) judge(stranger bool) (findings []Finding) {
	if s.config.Path == "" {
		return only(Warning.says("there is no %s or %s, so the defaults are checked", paths.UserConfig(), paths.SystemConfig).
			mend("write one, or name yours with --config; `serve`, `run` and `batch` need none"))
	}
	for _, p := range s.unread {
		if stranger && denied(p) {
			return only(asRoot(Unchecked.says("you may not read all of %s and the files that it names", s.config.Path)))
		}
		where := strings.TrimSuffix(config.Problem{File: p.File, Line: p.Line}.String(), ": ")
		findings = append(findings, Failure.says("there is an error in %s", cmp.Or(where, s.config.Path)).quoting(p.Message))
	}
	for _, p := range s.errs {
		if denied(p) { // root could, so it is among the permissions
			return only(Unchecked.says("the service cannot read all of %s and the files that it names", s.config.Path).mend("mend the permissions below"))
		}
		findings = append(findings, Failure.relays(p.String()))
	}
	if findings == nil {
		findings = only(OK.says("%s is valid, with %s", s.config.Path, english.Plural(len(s.config.Models), "model", "")))
	}
	for _, p := range s.warnings {
		findings = append(findings, Warning.relays(p.String()))
	}
	if exported.Match(s.environment) {
		findings = append(findings, Warning.says("%s has lines that begin with `export`, which systemd ignores", paths.SystemEnv).
			mend("remove that word", `sudo sed -i 's/^\s*export\s\+//' `+paths.SystemEnv, restartService))
	}
	return findings
}

var exported = regexp.MustCompile(`(?m)^\s*export\s`)

// unconfigured stands for checks that go by the configuration.
func unconfigured(what string) Finding {
	return Unchecked.says("%s not known until the configuration can be read", what)
}
