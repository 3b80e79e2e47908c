package cli

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"unicode"

	"github.com/spf13/cobra"

	"launcherd/internal/config"
	"launcherd/internal/keeper"
	"launcherd/internal/paths"
)

const modelVariable = "LAUNCHERD_MODEL"

func requestedModel() string { return strings.TrimSpace(os.Getenv(modelVariable)) }

func (a *app) taskPrologCommand() *cobra.Command {
	var keep bool
	cmd := &cobra.Command{
		Use:   "task-prolog",
		Short: "Give a job the model that it names in " + modelVariable,
		Long: "Give a job the model that it names in " + modelVariable + ". Slurm runs this as the job's user.\n" +
			"The catalogue is --config, else " + paths.SystemCatalogue + ", else " + paths.SystemConfig + ".",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if requestedModel() == "" {
				return nil
			}
			a.configPath = cmp.Or(a.configPath, catalogue())
			if keep {
				return a.keep(cmd.Context())
			}
			// Slurm may read standard error as directives too, so nothing is written there.
			if err := a.taskProlog(cmd.Context()); err != nil {
				printToJob(a.out, "launcherctl: cannot give this job its "+modelVariable+": "+err.Error())
				return exitStatus(1)
			}
			return nil
		},
	}
	cmd.Flags().BoolVar(&keep, "keep", false, "be the process that keeps the model")
	_ = cmd.Flags().MarkHidden("keep")
	return cmd
}

func catalogue() string {
	if _, err := os.Stat(paths.SystemCatalogue); errors.Is(err, os.ErrNotExist) {
		return paths.SystemConfig
	}
	return paths.SystemCatalogue
}

func (a *app) taskProlog(ctx context.Context) error {
	job := slurmJob()
	pid, err := strconv.Atoi(os.Getenv("SLURM_TASK_PID"))
	if job == "" || err != nil {
		return errors.New("SLURM_JOB_ID and SLURM_TASK_PID are not set: this is for TaskProlog in slurm.conf, and `launcherctl run` for everything else")
	}
	job = fmt.Sprintf("%.20s/%.60s", job, os.Getenv("SLURMD_NODENAME"))
	env, err := keeper.Join(ctx, job, keeper.Task{PID: pid, Model: requestedModel()}, a.startKeeper)
	if err != nil {
		return err
	}
	return exportToJob(a.out, env)
}

// The keeper's descriptors.
const listenerFD, progressFD = 3, 4

// startKeeper passes on the keeper's progress until its model is ready or has failed.
// The keeper must not have our output, since the task waits until that is closed.
func (a *app) startKeeper(listener *os.File) error {
	progress, writer, err := os.Pipe()
	if err != nil {
		return err
	}
	defer progress.Close()
	self, err := os.Executable()
	if err == nil {
		cmd := exec.Command(self, "slurm", "task-prolog", "--keep", "--config", a.configPath)
		cmd.ExtraFiles, cmd.SysProcAttr = []*os.File{listener, writer}, &syscall.SysProcAttr{Setsid: true}
		err = cmd.Start()
	}
	writer.Close()
	for lines := bufio.NewScanner(progress); lines.Scan(); {
		printToJob(a.out, lines.Text())
	}
	return err
}

func (a *app) keep(ctx context.Context) error {
	syscall.CloseOnExec(progressFD)
	a.log = os.NewFile(progressFD, "progress")
	file := os.NewFile(listenerFD, "listener")
	listener, err := net.FileListener(file)
	if file.Close(); err != nil {
		return fmt.Errorf("only the task prolog may start a keeper: %w", err)
	}
	keeper.Keep(ctx, listener.(*net.UnixListener), requestedModel(), func(ctx context.Context, ready func([]string)) error {
		j, err := a.startJob(ctx, config.Adhoc{Model: requestedModel(), Catalogue: true})
		if err == nil {
			j.announce()
		}
		if a.log.Close(); err != nil {
			return err
		}
		ready(j.env())
		<-j.ctx.Done()
		return cmp.Or(j.stop(), context.Cause(j.ctx))
	})
	return nil
}

// maxDirective is under the 4,096 bytes after which Slurm takes the rest of a line for a new directive.
const maxDirective = 4000

// printToJob has Slurm copy a text to the job's output, in a way that no text can be a directive.
func printToJob(w io.Writer, text string) {
	for line := range strings.SplitSeq(text, "\n") {
		line = strings.Map(func(r rune) rune {
			if unicode.IsControl(r) {
				return ' '
			}
			return r
		}, line)
		for part := range slices.Chunk([]rune(line), maxDirective/4) {
			fmt.Fprintf(w, "print %s\n", string(part))
		}
	}
}

// exportToJob has Slurm set variables. Some are made from the user's own, such as TMPDIR.
func exportToJob(w io.Writer, env []string) error {
	for _, entry := range env {
		if name, _, _ := strings.Cut(entry, "="); len(entry) > maxDirective || strings.ContainsFunc(entry, unicode.IsControl) {
			return fmt.Errorf("%s would hold a line break or over %d bytes, which Slurm cannot set: check TMPDIR and no_proxy", name, maxDirective)
		}
	}
	for _, entry := range env {
		fmt.Fprintf(w, "export %s\n", entry)
	}
	return nil
}
