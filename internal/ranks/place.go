// Package ranks joins the nodes that serve one model together. Each finds its
// place from flags or from Slurm, and then holds a connection to the first, so
// that all begin at once and none outlives another.
package ranks

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os/exec"
	"strconv"
	"strings"
)

const (
	// MaxNodes is the most that one model may span.
	MaxNodes = 1024

	defaultPort = 29501 // vLLM's own

	// A group takes three ports in a row: vLLM's ranks meet at the first, its data-parallel engines at the second, and we at the third.
	portsEach = 3

	// Slurm's steps each get theirs from between the engines' ports and the ephemeral ones.
	firstSlurmPort, slurmGroups = 30000, 900
)

// A Place is where one node stands in its group. Until it is settled, Rank may be negative and the rest empty.
type Place struct {
	Nodes, Rank int
	Master      string // the host of rank 0
	Port        int
}

// Settle fills in from the Slurm step what flags have left open, and checks the result.
func (p Place) Settle(ctx context.Context, getenv func(string) string) (Place, error) {
	if getenv("SLURM_STEP_NODELIST") != "" {
		var err error
		if p, err = p.inStep(getenv); err != nil {
			return p, err
		}
		if p.Master == "" {
			if p.Master, err = firstHost(ctx, getenv("SLURM_STEP_NODELIST")); err != nil {
				return p, err
			}
		}
	}
	p.Port = cmp.Or(p.Port, defaultPort)
	return p, p.check(getenv("SLURM_JOB_ID") != "")
}

func (p Place) inStep(getenv func(string) string) (Place, error) {
	number := func(name string) int { n, _ := strconv.Atoi(getenv(name)); return n }
	if p.Rank < 0 {
		if nodes, tasks := number("SLURM_STEP_NUM_NODES"), number("SLURM_STEP_NUM_TASKS"); nodes != p.Nodes || tasks != nodes {
			return p, fmt.Errorf("--nnodes is %d, and this step has %d tasks on %d nodes: start it with `srun --nodes=%[1]d --ntasks-per-node=1`", p.Nodes, tasks, nodes)
		}
		p.Rank = number("SLURM_NODEID")
	}
	p.Port = cmp.Or(p.Port, firstSlurmPort+(number("SLURM_JOB_ID")*31+number("SLURM_STEP_ID"))%slurmGroups*portsEach)
	return p, nil
}

func (p Place) check(inJob bool) error {
	host, port, _ := net.SplitHostPort(p.Master)
	switch {
	case p.Nodes < 2 || p.Nodes > MaxNodes:
		return fmt.Errorf("--nnodes is %d, and must be from 1 to %d", p.Nodes, MaxNodes)
	case (p.Rank < 0 || p.Master == "") && inJob:
		return errors.New("--nnodes needs this command on every node: start it with `srun --ntasks-per-node=1`")
	case p.Rank < 0 || p.Master == "":
		return errors.New("outside Slurm, --nnodes needs --node-rank and --master-addr, the address of rank 0")
	case port != "":
		return fmt.Errorf("--master-addr takes no port: write --master-addr %s --master-port %s", host, port)
	case p.Rank >= p.Nodes:
		return fmt.Errorf("--node-rank is %d, and %d nodes have ranks 0 to %d", p.Rank, p.Nodes, p.Nodes-1)
	case p.Port < 1 || p.Port+portsEach-1 > 65535:
		return fmt.Errorf("--master-port is %d, and must be from 1 to %d, since the two ports after it are used too", p.Port, 65535-portsEach+1)
	}
	return nil
}

// firstHost returns the address of the first node in one of Slurm's lists. A node's name need not be a host's.
func firstHost(ctx context.Context, list string) (string, error) {
	name, err := firstWord(ctx, "scontrol", "show", "hostnames", list)
	if err != nil {
		return "", err
	}
	return firstWord(ctx, "sinfo", "--all", "--noheader", "--Node", "--nodes="+name, "--format=%o")
}

func firstWord(ctx context.Context, program string, args ...string) (string, error) {
	out, err := exec.CommandContext(ctx, program, args...).Output()
	words := strings.Fields(string(out))
	if err != nil || len(words) == 0 {
		return "", fmt.Errorf("%s does not name the step's first node (%w): give --master-addr", program, cmp.Or(err, errors.New("it prints nothing")))
	}
	return words[0], nil
}
