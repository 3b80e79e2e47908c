package cli

import (
	"github.com/spf13/cobra"

	"launcherd/internal/config"
	"launcherd/internal/engine/vllm"
	"launcherd/internal/tune/sweep"
)

func (a *app) compareCommand() *cobra.Command {
	var (
		profiles [2]string
		m        measureFlags
	)
	cmd := &cobra.Command{
		Use:   `compare [MODEL] [--a "VLLM FLAGS"] --b "VLLM FLAGS"`,
		Short: "Measure two sets of engine flags in turns, and compare their speed and their outputs",
		Long: "Measure two sets of engine flags in turns on the same requests, and compare their speed and their outputs.\n" +
			"One worker is taken out of service for it, as in a sweep. Without --a, the first set is the model's own.",
		Example: `  launcherctl tune compare gemma --b "--kv-cache-dtype fp8"`,
		Args:    atMostOne,
		RunE: func(cmd *cobra.Command, args []string) error {
			if profiles == [2]string{} || m.clients == 0 {
				return usagef(`name the flags to compare with the model's own, as in --b "--kv-cache-dtype fp8", and at least one client`)
			}
			var c sweep.Config
			for i, name := range []string{"--a", "--b"} {
				words, err := config.SplitArgs(profiles[i])
				if err == nil {
					err = vllm.CheckOverlay(words)
				}
				if err != nil {
					return usagef("%s: %w", name, err)
				}
				c.Compare = append(c.Compare, words)
			}
			return a.measure(cmd, firstOf(args), c, m)
		},
	}
	f := cmd.Flags()
	f.SortFlags = false
	f.StringVar(&profiles[0], "a", "", "the first profile: vLLM `flags` over the model's own")
	f.StringVar(&profiles[1], "b", "", "the second profile's `flags`")
	f.IntVar(&m.clients, "clients", 64, "the `number` of clients")
	m.register(cmd)
	return cmd
}
