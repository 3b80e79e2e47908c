package cli

import "github.com/spf13/cobra"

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
