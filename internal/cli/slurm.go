package cli

import (
	"os"

	"github.com/spf13/cobra"
)

// slurmJob returns the ID of the job that this process is part of, or "".
func slurmJob() string { return os.Getenv("SLURM_JOB_ID") }

func jobWithoutGPUs() bool {
	_, given := os.LookupEnv("CUDA_VISIBLE_DEVICES")
	return !given && slurmJob() != ""
}

func (a *app) slurmCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "slurm",
		Short: "The hooks that slurm.conf can name",
		Args:  cobra.NoArgs,
		RunE:  func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(a.prologCommand(), a.epilogCommand(), a.taskPrologCommand(), a.healthcheckCommand(), tidyCommand())
	return cmd
}
