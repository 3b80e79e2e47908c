package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"launcherd/internal/config"
	"launcherd/internal/ranks"
)

func (a *app) runCommand() *cobra.Command {
	var listen, endpointFile string
	cmd := &cobra.Command{
		Use:   "run [MODEL] -- COMMAND",
		Short: "Run a command with a model of its own, which ends when it does",
		Long: "Run a command with a model of its own, which ends when it does. The command gets\n" +
			"OPENAI_BASE_URL, OPENAI_API_KEY and OPENAI_MODEL, and its exit status is returned.\n" +
			"MODEL is one of --config's, a hub repository or a folder; with none, all of --config's are served.",
		Example: "  launcherctl run Qwen/Qwen3-8B -- python eval.py\n" +
			"  launcherctl run Qwen/Qwen3-32B --args '--max-model-len 8192' -- ./pipeline.sh",
		Args: func(cmd *cobra.Command, args []string) error {
			if dash := cmd.ArgsLenAtDash(); dash < 0 || dash > 1 || dash == len(args) {
				return errors.New("name at most one model, then --, then the command to run")
			} else if strings.HasPrefix(args[dash], "-") {
				return errors.New("the command goes straight after --; vLLM's own flags go in --args")
			}
			return nil
		},
	}
	model, place := addModelFlags(cmd), addRankFlags(cmd.Flags())
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		dash := cmd.ArgsLenAtDash()
		adhoc, err := model.adhoc(firstOf(args[:dash]))
		if err != nil {
			return err
		}
		if place.Nodes == 1 && place.Rank > 0 {
			return usagef("--node-rank is %d, so give the number of nodes with --nnodes", place.Rank)
		}
		if strings.HasPrefix(listen, "unix:") {
			return usagef("--listen takes HOST:PORT, since OPENAI_BASE_URL cannot name a Unix socket")
		} else if listen != "" {
			adhoc.Listen = []string{listen}
		}
		return a.run(cmd.Context(), adhoc, *place, endpointFile, args[dash:])
	}
	cmd.SetFlagErrorFunc(func(_ *cobra.Command, err error) error {
		return fmt.Errorf("%w; vLLM's own flags go in --args, and the command's after --", err)
	})
	cmd.Flags().StringVar(&listen, "listen", "", "serve on this `address`; :0 is a free port that other nodes can reach (default 127.0.0.1:0)")
	cmd.Flags().StringVar(&endpointFile, "endpoint-file", "", "while the model is served, keep its URL and key in this `file`, for a shell to source")
	return cmd
}

func (a *app) run(ctx context.Context, adhoc config.Adhoc, place ranks.Place, endpointFile string, argv []string) error {
	// What can be wrong is found before a model takes minutes to load.
	if _, err := exec.LookPath(argv[0]); err != nil {
		return a.cannotRun(err)
	}
	if err := clearEndpointFile(endpointFile); err != nil {
		return usagef("--endpoint-file: %w", err)
	}
	work := func(j *job) error {
		j.announce()
		if err := j.writeEndpointFile(endpointFile); err != nil {
			return err
		}
		return a.supervise(j, argv)
	}
	if place.Nodes != 1 {
		return a.runRank(ctx, place, adhoc, work)
	}
	j, err := a.startJob(ctx, adhoc)
	if err != nil {
		return err
	}
	err = work(j)
	broken := j.stop()
	return cmp.Or(err, broken)
}

// cannotRun gives the exit status that a shell would.
func (a *app) cannotRun(err error) error {
	fmt.Fprintln(a.log, "launcherctl: cannot run the command:", strings.TrimPrefix(err.Error(), "exec: "))
	if errors.Is(err, syscall.ENOEXEC) {
		fmt.Fprintln(a.log, "A script has to begin with a line such as #!/bin/sh.")
	}
	if errors.Is(err, exec.ErrNotFound) || errors.Is(err, fs.ErrNotExist) {
		return exitStatus(127)
	}
	return exitStatus(126)
}

// supervise runs the job's command, and returns how it ended.
func (a *app) supervise(j *job, argv []string) error {
	signals := make(chan os.Signal, 16)
	signal.Notify(signals, append(endingSignals(), syscall.SIGQUIT, syscall.SIGUSR1, syscall.SIGUSR2, syscall.SIGALRM)...)
	defer signal.Stop(signals)
	if j.ctx.Err() != nil {
		return context.Cause(j.ctx)
	}

	runtime.LockOSThread() // the death signal is tied to the thread that starts the command
	defer runtime.UnlockOSThread()
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = a.in, a.out, a.log
	cmd.Env = append(append(os.Environ(), j.env()...), j.dir.Mark())
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	if err := cmd.Start(); err != nil {
		return a.cannotRun(err)
	}
	running, ended := context.WithCancel(context.Background())
	go func() { _ = cmd.Wait(); ended() }()
	go j.reportTrouble(running) //nolint:errcheck // the launcher's end is seen below

	for launcherEnded, cancelled := j.exited, false; ; {
		select {
		case s := <-signals:
			cancelled = cancelled || s == syscall.SIGTERM
			if !fromTerminal(s) {
				_ = cmd.Process.Signal(s)
			}
		case <-launcherEnded:
			if launcherEnded = nil; !cancelled { // Slurm tells every process, and the command may be saving its work
				fmt.Fprintln(a.log, "launcherctl: the launcher has ended, so the command is being stopped")
				j.err = cmp.Or(j.err, errors.New("launcherd was told to stop"))
				_ = cmd.Process.Signal(syscall.SIGTERM)
			}
		case <-running.Done():
			return statusOf(cmd.ProcessState)
		}
	}
}

// fromTerminal reports whether a signal has most likely been typed, and so has reached the command already.
func fromTerminal(s os.Signal) bool {
	if s != syscall.SIGINT && s != syscall.SIGQUIT {
		return false
	}
	terminal, err := os.Open("/dev/tty")
	if err != nil {
		return false
	}
	defer terminal.Close()
	foreground, err := unix.IoctlGetInt(int(terminal.Fd()), unix.TIOCGPGRP)
	return err == nil && foreground == syscall.Getpgrp()
}

func statusOf(state *os.ProcessState) error {
	switch status := state.Sys().(syscall.WaitStatus); {
	case status.Signaled():
		return exitStatus(128 + int(status.Signal()))
	case status.ExitStatus() != 0:
		return exitStatus(status.ExitStatus())
	}
	return nil
}
