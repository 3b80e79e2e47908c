package cli

import (
	"context"
	"os"
	"os/exec"
	"strconv"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"launcherd/internal/jobdir"
)

func tidyCommand() *cobra.Command {
	return &cobra.Command{
		Use:    "tidy",
		Short:  "Remove what this user's killed jobs have left",
		Hidden: true,
		Args:   cobra.NoArgs,
		Run:    func(*cobra.Command, []string) { jobdir.Sweep(jobdir.Short) },
	}
}

// tidyAfterJob is for the epilog, since Slurm gives a job's processes no time to remove their folders.
// Root must not delete in a user's folder, so the user does. What is missed goes when the user's next job starts.
func tidyAfterJob(ctx context.Context) {
	uid, badUser := strconv.ParseUint(os.Getenv("SLURM_JOB_UID"), 10, 32)
	gid, badGroup := strconv.ParseUint(os.Getenv("SLURM_JOB_GID"), 10, 32)
	if badUser != nil || badGroup != nil || jobdir.Of(int(uid), jobdir.Short) == nil {
		return
	}
	cmd := exec.Command("/proc/self/exe", "slurm", "tidy")
	cmd.Env, cmd.Dir = []string{}, "/"
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}}
	if cmd.Start() != nil {
		return
	}
	// One that hangs on a network disk may not even die, and an epilog that waits for it would drain the node.
	ctx, done := context.WithTimeout(ctx, 10*time.Second)
	go func() { _ = cmd.Wait(); done() }()
	<-ctx.Done()
	_ = cmd.Process.Kill()
}
