package doctor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"regexp"
	"strconv"

	"github.com/dustin/go-humanize"

	"launcherd/internal/fleet"
	"launcherd/internal/shell"
)

const (
	unlimited   = math.MaxUint64
	enoughFiles = 65535 // what vLLM asks for
)

// limits are those that a worker would get. A shim raises the soft limit on files to the hard one.
type limits struct {
	whose         string
	files, locked uint64
	err           error
}

// Each limit as /proc lists it, or as systemd does.
var (
	hardFiles  = regexp.MustCompile(`(?:Max open files +\S+ +|LimitNOFILE=)(\S+)`)
	softLocked = regexp.MustCompile(`(?:Max locked memory +|LimitMEMLOCKSoft=)(\S+)`)
)

// readLimits prefers those of the running daemon, then those of the service, then the caller's.
func readLimits(ctx context.Context, h Host, daemon int) limits {
	if daemon == 0 && h.Service != "" {
		text, err := output(ctx, "systemctl", "show", "--property=LimitNOFILE,LimitMEMLOCKSoft", "launcherd")
		return parseLimits("the service", text, err)
	}
	whose, process := "this shell", "self"
	if daemon != 0 {
		whose, process = "the running daemon", strconv.Itoa(daemon)
	}
	text, err := os.ReadFile(filepath.Join(h.Root, "proc", process, "limits"))
	return parseLimits(whose, string(text), err)
}

func parseLimits(whose, text string, err error) limits {
	files, locked := hardFiles.FindStringSubmatch(text), softLocked.FindStringSubmatch(text)
	if err != nil || files == nil || locked == nil {
		return limits{whose: whose, err: cmp.Or(err, errors.New("they are not listed"))}
	}
	number := func(text string) uint64 {
		if n, err := strconv.ParseUint(text, 10, 64); err == nil {
			return n
		}
		return unlimited // which is a word
	}
	return limits{whose: whose, files: number(files[1]), locked: number(locked[1])}
}

func (l limits) judge(kind fleet.Kind, service bool) (findings []Finding) {
	if l.err != nil {
		return only(Unchecked.says("the limits of %s are not known: %v", l.whose, l.err))
	}
	raise := func(f Finding, setting, item, value string) {
		if !service {
			findings = append(findings, f.mend("raise it and log in again; in a container, use --ulimit",
				fmt.Sprintf(`echo "$USER - %s %s" | sudo tee -a /etc/security/limits.d/launcherd.conf`, item, value)))
			return
		}
		_, commands := shell.DropIn("launcherd.service", "limits", setting)
		findings = append(findings, f.mend("raise it in the unit, since systemd ignores limits.conf; in a container, raise its own too", commands...))
	}
	if l.files < enoughFiles {
		raise(Warning.says("%s may open %d files, and an engine with several ranks or many connections needs %d", l.whose, l.files, enoughFiles), "LimitNOFILE=524288", "nofile", "524288")
	}
	locked := "any amount"
	if l.locked != unlimited {
		locked = humanize.IBytes(l.locked)
		if pinner, ok := map[fleet.Kind]string{fleet.GPU: "NCCL", fleet.TPU: "libtpu"}[kind]; ok && l.locked < 64*humanize.GiByte {
			raise(Warning.says("%s may lock only %s of memory, and %s pins more", l.whose, locked, pinner), "LimitMEMLOCK=infinity", "memlock", "unlimited")
		}
	}
	return orElse(findings, OK.says("%s may open %d files, and lock %s of memory", l.whose, l.files, locked))
}
