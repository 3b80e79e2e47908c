package cli

import "github.com/spf13/cobra"

func (a *app) tuneCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "tune",
		Short: "Find a model's capacity and its best settings",
		Args:  cobra.NoArgs,
		RunE:  func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(a.wizardCommand(), a.sweepCommand(), a.compareCommand(), a.resetCommand(), a.adviseCommand())
	return cmd
}
