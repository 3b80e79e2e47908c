package slurm

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"launcherd/internal/paths"
)

// commandLimit bounds each of Slurm's commands, which retry for minutes while the controller is down.
const commandLimit = 20 * time.Second

// A Node is this host as Slurm knows it, and what it takes to run Slurm's commands here.
type Node struct {
	Name string `json:"name"`
	Conf string `json:"conf,omitempty"` // slurm.conf
	Path string `json:"path"`           // as PATH
}

// ThisNode returns the node that a hook's environment describes.
func ThisNode() Node {
	host, _ := os.Hostname() // it cannot fail on Linux
	host, _, _ = strings.Cut(host, ".")
	return Node{
		Name: cmp.Or(os.Getenv("SLURMD_NODENAME"), host),
		Conf: os.Getenv("SLURM_CONF"),
		Path: cmp.Or(os.Getenv("PATH"), paths.SystemPath),
	}
}

// run returns both outputs of a command, which none of the caller's variables can reword.
func (n Node) run(ctx context.Context, argv ...string) (stdout, stderr string, err error) {
	ctx, cancel := context.WithTimeout(ctx, commandLimit)
	defer cancel()
	cmd := exec.CommandContext(ctx, "/usr/bin/env", argv...)
	if cmd.Env = []string{"PATH=" + n.Path}; n.Conf != "" {
		cmd.Env = append(cmd.Env, "SLURM_CONF="+n.Conf)
	}
	var out, complaint bytes.Buffer
	cmd.Stdout, cmd.Stderr, cmd.WaitDelay = &out, &complaint, time.Second
	if err = cmd.Run(); err != nil {
		err = fmt.Errorf("%s failed (%w): %.200s", argv[0], cmp.Or(ctx.Err(), err), oneLine(complaint.String()))
	}
	return out.String(), complaint.String(), err
}

func oneLine(text string) string { return strings.Join(strings.Fields(text), " ") }

var privateJobs = regexp.MustCompile(`(?m)^PrivateData\s*=.*\bjobs\b`)

// left reports whether a job has left the node. Only the controller knows: a job's
// time limit can be raised, and between its steps it need have no process here.
func (n Node) left(ctx context.Context, job uint32, root bool) (bool, error) {
	id := strconv.FormatUint(uint64(job), 10)
	listed, complaint, err := n.run(ctx, "squeue", "--all", "--noheader", "--format=%A", "--jobs="+id, "--nodelist="+n.Name)
	if err != nil && !strings.Contains(complaint, "Invalid job id") {
		return false, err
	}
	if slices.Contains(strings.Fields(listed), id) { // an array's ID lists all of its tasks
		return false, nil
	}
	if root {
		return true, nil
	}
	settings, _, err := n.run(ctx, "scontrol", "show", "config")
	if privateJobs.MatchString(settings) {
		err = errors.New("PrivateData hides jobs from launcherd's user, so only the health check can tell")
	}
	return err == nil, err
}

// A standing is whether a node takes jobs, and if it does not, why.
type standing struct {
	state  string // such as "idle" or "draining"
	reason string
}

func (n Node) standing(ctx context.Context) (standing, error) {
	out, _, err := n.run(ctx, "sinfo", "--all", "--noheader", "--Node", "--nodes="+n.Name, "--format=%T %E")
	line, _, _ := strings.Cut(out, "\n") // there is one for each partition
	state, reason, found := strings.Cut(line, " ")
	if err == nil && !found {
		err = fmt.Errorf("sinfo lists no node %q: set SLURMD_NODENAME to this node's name in slurm.conf", n.Name)
	}
	if reason == "none" {
		reason = ""
	}
	return standing{state, reason}, err
}

// update drains the node for a reason or, given none, resumes it.
func (n Node) update(ctx context.Context, reason string) error {
	change := []string{"State=RESUME"}
	if reason != "" {
		change = []string{"State=DRAIN", "Reason=" + reason}
	}
	_, _, err := n.run(ctx, append([]string{"scontrol", "update", "NodeName=" + n.Name}, change...)...)
	return err
}
