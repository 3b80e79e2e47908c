package server

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/gofrs/flock"

	"launcherd/internal/sim"
)

// settings holds what the simulator takes from the environment.
type settings struct {
	profile   sim.Profile
	speed     float64
	loadTime  time.Duration
	keepAlive time.Duration
	recordDir string
	faults    faults
}

// maxSpeed keeps simulated time within a Duration for ten days.
const maxSpeed = 10000

var profiles = map[string]sim.Profile{"h100": sim.H100(), "small": sim.Small(), "slow": sim.Slow()}

func readSettings() (*settings, error) {
	env := func(name, fallback string) string { return cmp.Or(os.Getenv(name), fallback) }
	bad := func(name, want string) error { return fmt.Errorf("%s is %q: use %s", name, os.Getenv(name), want) }
	s := &settings{recordDir: os.Getenv("ENGINESIM_RECORD")}
	var (
		ok  bool
		err error
	)
	if s.profile, ok = profiles[env("ENGINESIM_PROFILE", "h100")]; !ok {
		return nil, bad("ENGINESIM_PROFILE", "h100, small or slow")
	}
	s.speed, err = strconv.ParseFloat(env("ENGINESIM_SPEED", "1"), 64)
	if inRange := s.speed > 0 && s.speed <= maxSpeed; err != nil || !inRange {
		return nil, bad("ENGINESIM_SPEED", fmt.Sprint("a number above 0 and at most ", maxSpeed))
	}
	if s.loadTime, err = time.ParseDuration(env("ENGINESIM_LOAD_TIME", "0")); err != nil {
		return nil, bad("ENGINESIM_LOAD_TIME", "a duration such as 2s")
	}
	seconds, err := strconv.Atoi(env("VLLM_HTTP_TIMEOUT_KEEP_ALIVE", "5"))
	if err != nil {
		return nil, bad("VLLM_HTTP_TIMEOUT_KEEP_ALIVE", "whole seconds")
	}
	s.keepAlive = time.Duration(seconds) * time.Second
	return s, nil
}

// readFaults uses up a line of the script, so it waits until the flags have been accepted.
func (s *settings) readFaults() (err error) {
	list := os.Getenv("ENGINESIM_FAULTS")
	if script := os.Getenv("ENGINESIM_SCRIPT"); script != "" {
		line, err := takeLine(script)
		if err != nil {
			return fmt.Errorf("cannot use ENGINESIM_SCRIPT: %w", err)
		}
		list += ";" + line
	}
	s.faults, err = parseFaults(list)
	return err
}

// takeLine returns a file's first line, and removes it unless it is the last.
func takeLine(path string) (string, error) {
	lock := flock.New(path, flock.SetFlag(os.O_RDWR))
	if err := lock.Lock(); err != nil {
		return "", err
	}
	defer lock.Close()
	text, err := os.ReadFile(path)
	line, rest, _ := strings.Cut(string(text), "\n")
	if rest != "" {
		err = os.WriteFile(path, []byte(rest), 0o600) // in place, since the lock is on this inode
	}
	return line, err
}

// A fault is NAME or NAME:ARG, from the environment or from a request's cue.
type fault struct{ name, arg string }

type faults []fault

func (fs faults) find(name string) (arg string, ok bool) {
	for _, f := range fs {
		if f.name == name {
			return f.arg, true
		}
	}
	return "", false
}

func (fs faults) has(name string) bool {
	_, ok := fs.find(name)
	return ok
}

// The forms of start-up faults and of run-time cues.
var (
	faultForms = []string{
		"fail:NAME", "say:TEXT", "exit:N", "hang", "children", "ignore-sigterm", "print-env", "stray-error", "map:PATH",
		"progress-bar", "wait-for:PATH", "no-metrics", "old-metrics", "bind-rpc",
		"fail-inference", "hang-inference", "no-chat-template", "only:PATH",
	}
	cueForms = []string{"exit0", "crash", "crash-after:N", "core-dies", "freeze", "deaf", "hold:PATH"}
)

func parseFaults(list string) (faults, error) {
	var fs faults
	for item := range strings.SplitSeq(list, ";") {
		if item = strings.TrimSpace(item); item == "" {
			continue
		}
		f, err := parseFault(item, faultForms)
		if err != nil {
			return nil, err
		}
		fs = append(fs, f)
	}
	return fs, nil
}

func parseFault(text string, forms []string) (fault, error) {
	name, arg, _ := strings.Cut(text, ":")
	_, notNumber := strconv.ParseUint(arg, 10, 31)
	if slices.ContainsFunc(forms, func(form string) bool {
		formName, formArg, _ := strings.Cut(form, ":")
		return name == formName && (arg == "") == (formArg == "") && (formArg != "N" || notNumber == nil)
	}) {
		return fault{name, arg}, nil
	}
	return fault{}, fmt.Errorf("cannot simulate %q: use one of %s", text, strings.Join(forms, ", "))
}
