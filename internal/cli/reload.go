package cli

import (
	"fmt"
	"io"

	"github.com/spf13/cobra"
)

func (a *app) reloadCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "reload",
		Short: "Hand the service over to the launcherd that is now installed",
		Long: `Hand the service over to the launcherd that is now installed, as "systemctl reload" does.
The workers go on running, and the old daemon finishes the requests that it has.
If the new one cannot start, this fails with the reason and the old one goes on serving.`,
		Args: noArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			client, err := a.client(cmd.Context())
			if err != nil {
				return err
			}
			reloaded, err := client.Reload(cmd.Context())
			if err != nil {
				return err
			}
			return a.print(reloaded, func(w io.Writer) {
				fmt.Fprintf(w, "launcherd has been reloaded: process %d has taken over from %d\n", reloaded.PID, reloaded.PreviousPID)
			})
		},
	}
}
