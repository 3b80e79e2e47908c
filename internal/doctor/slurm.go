package doctor

import (
	"cmp"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/joho/godotenv"

	"launcherd/internal/paths"
	"launcherd/internal/slurm"
)

const (
	hookDir      = "/usr/lib/launcherd/slurm/"
	hookSettings = "/etc/default/launcherd-slurm"

	// prologMargin is what the prolog may take beyond its own timeout, to probe and to drain the node.
	prologMargin = 90 * time.Second
)

// hookNames has the name of our hook for each key of slurm.conf.
var hookNames = [][2]string{{"Prolog", "prolog"}, {"Epilog", "epilog"}, {"TaskProlog", "task-prolog"}, {"HealthCheckProgram", "healthcheck"}}

// hooks is how Slurm is set up to call launcherd.
type hooks struct {
	path   string // of slurm.conf; empty if there is none
	slurmd bool   // it runs, although there is none
	conf   slurm.Conf
	err    error

	programs []program
	timeout  time.Duration // the prolog's own
	absent   []string      // Slurm's commands that the hooks would not find
}

// A program is one that slurm.conf names.
type program struct {
	key, path string
	ours      bool // it is our hook, or a script that calls it
	err       error
	mode      os.FileMode
	rootOwned bool
}

func readHooks(root string) (h hooks) {
	if h.path = slurm.FindConf(root, os.Getenv("SLURM_CONF")); h.path == "" {
		processes, _ := filepath.Glob(filepath.Join(root, "proc/[0-9]*")) // the pattern is sound
		h.slurmd = slices.ContainsFunc(processes, func(dir string) bool { return attribute(dir, "comm") == "slurmd" })
		return h
	}
	h.conf, h.err = slurm.ReadConf(h.path)
	for _, hook := range hookNames {
		for _, value := range h.conf.Values(hook[0]) {
			files := []string{h.conf.Path(value)}
			if strings.ContainsAny(value, "*?[") {
				files, _ = filepath.Glob(files[0]) // a bad pattern matches nothing
			}
			for _, path := range files {
				h.programs = append(h.programs, readProgram(hook[0], hook[1], path))
			}
		}
	}
	settings, _ := godotenv.Read(filepath.Join(root, hookSettings)) // it is optional
	if timeout, err := time.ParseDuration(settings["LAUNCHERD_PROLOG_TIMEOUT"]); err == nil {
		h.timeout = timeout
	}
	for _, name := range []string{"slurmd", "scontrol", "sinfo", "squeue"} {
		if !onPath(settings["PATH"]+":"+paths.SystemPath, name) {
			h.absent = append(h.absent, name)
		}
	}
	return h
}

func readProgram(key, name, path string) program {
	p := program{key: key, path: path, ours: path == hookDir+name}
	info, err := os.Stat(path)
	if p.err = err; err != nil {
		return p
	}
	p.mode, p.rootOwned = info.Mode(), info.Sys().(*syscall.Stat_t).Uid == 0
	if !p.ours && p.mode.IsRegular() && info.Size() < 1<<20 {
		var script []byte
		script, p.err = os.ReadFile(path)
		p.ours = regexp.MustCompile(`(?m)^[^#\n]*(launcherd/slurm/(hook )?|launcherctl.* slurm )` + name + `\b`).Match(script)
	}
	return p
}

func (h hooks) has(key string) bool {
	return slices.ContainsFunc(h.programs, func(p program) bool { return p.key == key && p.ours })
}

// set is the mend for a finding that lines of slurm.conf put right.
func (h hooks) set(f Finding, lines ...string) Finding {
	return f.mend("set "+strings.Join(lines, " and ")+" in "+h.path+" on every node, or on the controller of a configless cluster", "sudo scontrol reconfigure")
}

// judge takes resident to mean that the service has models on this node's GPUs.
func (h hooks) judge(resident bool) []Finding {
	switch {
	case h.slurmd:
		return only(Unchecked.says("slurmd runs, and its slurm.conf is not in a usual place").
			mend("name the file, which `scontrol show config` gives as SLURM_CONF", "sudo SLURM_CONF=FILE launcherctl doctor"))
	case h.path == "":
		return only(OK.says("there is no slurm.conf, so no hook is needed"))
	case h.err != nil:
		return only(Unchecked.says("Slurm's configuration cannot be read: %v", h.err))
	}
	findings := h.judgePrograms()
	if slices.ContainsFunc(findings, func(f Finding) bool { return f.Level == Unchecked }) {
		return findings
	}
	if h.has("Prolog") {
		findings = append(findings, h.judgeLeases()...)
	} else if resident {
		findings = append(findings, h.set(Warning.says("Slurm does not call launcherd's prolog, so a job may be given a GPU that a model fills"),
			"Prolog="+hookDir+"prolog", "Epilog="+hookDir+"epilog", "PrologFlags=Alloc"))
	}
	if h.has("HealthCheckProgram") && h.seconds("HealthCheckInterval") == 0 {
		findings = append(findings, h.set(Warning.says("the health check has no interval, so it runs only when slurmd starts"), "HealthCheckInterval=60"))
	}
	if h.absent != nil && (h.has("Prolog") || h.has("HealthCheckProgram")) {
		findings = append(findings, Warning.says("the hooks would not find %s", strings.Join(h.absent, ", ")).mend("add Slurm's folders to PATH in "+hookSettings))
	}
	var called []string
	for _, hook := range hookNames {
		if h.has(hook[0]) {
			called = append(called, hook[1])
		}
	}
	return orElse(findings, OK.says("of launcherd's hooks, %s calls %s", h.path, cmp.Or(strings.Join(called, ", "), "none")))
}

func (h hooks) judgePrograms() (findings []Finding) {
	for _, p := range h.programs {
		switch name := p.key + "=" + p.path; {
		case os.IsPermission(p.err):
			findings = append(findings, asRoot(Unchecked.says("%s cannot be read, so it is not known whether it calls launcherd", name)))
		case !p.ours: // a login node need not have the site's own
		case p.err != nil:
			findings = append(findings, Failure.says("%s does not exist, so jobs fail or the node is drained", name).mend("install launcherd's package on this node"))
		case p.mode&0o100 == 0, p.key == "TaskProlog" && p.mode&0o005 != 0o005:
			findings = append(findings, Failure.says("%s cannot be run by all who have to", name).mend("allow it", sudo("chmod", "a+rx", p.path)))
		case !p.rootOwned || p.mode&0o022 != 0:
			findings = append(findings, Warning.says("%s runs for every job, and users other than root may change it", name).
				mend("keep it to root", sudo("chown", "root", p.path), sudo("chmod", "go-w", p.path)))
		}
	}
	return findings
}

// allocFlags are the PrologFlags that have the prolog run as soon as a job has its GPUs.
var allocFlags = regexp.MustCompile(`(?i)\b(Alloc|Contain|DeferBatch|NoHold|ForceRequeueOnFail|RunInJob|X11)\b`)

func (h hooks) judgeLeases() (findings []Finding) {
	add := func(f Finding, line string) { findings = append(findings, h.set(f, line)) }
	flags := h.conf.Value("PrologFlags")
	if !h.has("Epilog") {
		add(Failure.says("Slurm calls launcherd's prolog and not its epilog, so GPUs stay leased for minutes after a job"), "Epilog="+hookDir+"epilog")
	}
	if !allocFlags.MatchString(flags) {
		add(Warning.says("without PrologFlags=Alloc, models stay on a job's GPUs until it runs a step here"), "PrologFlags="+strings.TrimPrefix(flags+",Alloc", ","))
	}
	need := int((cmp.Or(h.timeout, time.Minute) + prologMargin).Seconds())
	if has := cmp.Or(h.seconds("BatchStartTimeout"), 10); has < need {
		add(Warning.says("BatchStartTimeout is %d s, and a job may wait %d s for its GPUs", has, need), "BatchStartTimeout="+strconv.Itoa(need))
	}
	key := "PrologTimeout"
	if h.conf.Value(key) == "" {
		key = "PrologEpilogTimeout"
	}
	if has := h.seconds(key); has != 0 && has < need {
		add(Warning.says("%s is %d s, so Slurm may end the prolog and drain the node before its %d s are up", key, has, need), key+"="+strconv.Itoa(need))
	}
	if strings.Contains(strings.ToLower(h.conf.Value("PrivateData")), "jobs") && !h.has("HealthCheckProgram") {
		add(Warning.says("PrivateData hides jobs from the daemon, so only the health check can end a lease whose epilog is lost"), "HealthCheckProgram="+hookDir+"healthcheck")
	}
	return findings
}

// seconds returns a key's number, or zero if it has none.
func (h hooks) seconds(key string) int {
	n, _ := strconv.Atoi(h.conf.Value(key))
	return n
}
