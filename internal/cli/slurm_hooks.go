package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"github.com/spf13/cobra"

	"launcherd/gpu"
	"launcherd/internal/config"
	"launcherd/internal/paths"
	"launcherd/internal/slurm"
)

// timeoutVariable is not a flag, since slurm.conf passes none.
const timeoutVariable = "LAUNCHERD_PROLOG_TIMEOUT"

// healthLimit keeps a health check within the minute after which Slurm kills it.
const healthLimit = 55 * time.Second

func (a *app) prologCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "prolog",
		Short: "Lease a job's GPUs, and wait until the models have left them",
		Long: "Lease a job's GPUs, and wait until the models have left them.\n" +
			"If they are not free within a minute, or " + timeoutVariable + ", it drains the node with the reason, and fails.",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			job, err := slurm.ThisJob()
			if err != nil {
				return usageError{err}
			}
			if os.Geteuid() != 0 {
				return errors.New("only root may take a lease: this command is for Prolog= in slurm.conf")
			}
			return a.hooks().Prolog(cmd.Context(), job, a.prologTimeout())
		},
	}
}

func (a *app) prologTimeout() time.Duration {
	text := os.Getenv(timeoutVariable)
	timeout, err := time.ParseDuration(cmp.Or(text, "1m"))
	if err != nil || timeout < 0 {
		a.carryOn(fmt.Errorf("%s=%q is not a duration such as 90s, so it is a minute", timeoutVariable, text))
		return time.Minute
	}
	return timeout
}

func (a *app) epilogCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "epilog",
		Short: "Give a job's GPUs back to the models; it never fails",
		Args:  cobra.NoArgs,
		Run:   func(cmd *cobra.Command, _ []string) { a.epilog(cmd.Context()) },
	}
}

func (a *app) epilog(ctx context.Context) {
	job, err := slurm.ThisJob()
	if err != nil {
		a.carryOn(err)
		return
	}
	a.hooks().Epilog(ctx, job)
	tidyAfterJob(ctx)
}

func (a *app) healthcheckCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "healthcheck",
		Short: "Drain the node while a GPU is quarantined",
		Long: "Drain the node while a GPU is quarantined, and resume it afterwards. Any other drain is left alone.\n" +
			"It also removes the leases of jobs whose epilog was lost.",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			ctx, cancel := context.WithTimeout(cmd.Context(), healthLimit)
			defer cancel()
			return a.healthcheck(ctx)
		},
	}
}

func (a *app) healthcheck(ctx context.Context) error {
	var result struct {
		Done []string `json:"done"`
	}
	result.Done = []string{}
	hooks := a.hooks()
	hardware, _, err := a.devices(ctx)
	if err == nil {
		var done string
		if done, err = hooks.Judge(ctx, hardware.Devices); done != "" {
			result.Done = append(result.Done, done)
		}
	}
	swept, sweepErr := hooks.Sweep(ctx)
	for _, lease := range swept {
		result.Done = append(result.Done, fmt.Sprintf("removed %s: the job has left the node", lease))
	}
	return errors.Join(err, sweepErr, a.print(result, func(w io.Writer) {
		for _, line := range result.Done {
			fmt.Fprintln(w, line)
		}
	}))
}

// hooks returns the hooks for the daemon that the flags name. No fault in its configuration stops them.
func (a *app) hooks() slurm.Hooks {
	h := slurm.Hooks{Node: slurm.ThisNode(), Leases: slurm.Leases, Probe: gpu.NewProber(findLauncherd(), "probe").Probe, Warn: a.carryOn}
	var err error
	if h.StateDir, h.Socket, err = config.Places(a.configFile()); err != nil {
		a.carryOn(fmt.Errorf("assuming the service's usual folders: %w", err))
		h.StateDir, h.Socket = paths.SystemState, paths.SystemSocket
	}
	if socket, err := filepath.Abs(a.socketPath); err == nil && a.socketPath != "" && socket != h.Socket {
		h.StateDir, h.Socket = filepath.Dir(socket), socket
		if socket == paths.SystemSocket {
			h.StateDir = paths.SystemState
		}
	}
	return h
}

// carryOn reports what must not fail a hook.
func (a *app) carryOn(err error) { fmt.Fprintln(a.log, "warning:", err) }
