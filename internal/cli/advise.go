package cli

import (
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"launcherd/internal/tune/policy"
)

func (a *app) adviseCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "advise [MODEL]",
		Short: "Show what the tuning policy does or would do, and why",
		Long: "Show each of the policy's knobs, where it should go, and why. For a model with no policy, this is\n" +
			"the first step that the adaptive one would take. It changes nothing.",
		Example: "  launcherctl tune advise gemma",
		Args:    atMostOne,
		RunE: func(cmd *cobra.Command, args []string) error {
			client, m, err := a.connectToModel(cmd.Context(), firstOf(args))
			if err != nil {
				return err
			}
			advice, err := client.Advise(cmd.Context(), m.Name)
			if err != nil {
				return err
			}
			return a.print(advice, func(w io.Writer) { printAdvice(w, m.Name, advice) })
		},
	}
}

func printAdvice(w io.Writer, model string, advice policy.Advice) {
	if advice.Policy == "" {
		fmt.Fprintf(w, "%s has no policy. This is the first step that tuning.policy = %q would take.\n", model, policy.Adaptive)
	} else {
		fmt.Fprintf(w, "%s has the %s policy.\n", model, advice.Policy)
	}
	fmt.Fprintf(w, "The goal is a first token within %g s, and one every %g ms from then on.\n", advice.TTFTGoal, 1000*advice.TPOTGoal)
	if o := advice.Observation; o.Arrivals == 0 && o.Batch == 0 {
		fmt.Fprintln(w, "It has had no requests lately, so there is nothing to go by.")
	} else {
		fmt.Fprintf(w, "Lately, %s.\n", o)
	}
	knobs := newTable(w, "KNOB", "NOW", "ADVICE", "WHY")
	for _, d := range advice.Knobs {
		if d.To == d.From {
			d.To = "keep"
		}
		knobs.row(d.Knob, d.From, d.To, d.Why)
	}
	if knobs.print(); advice.Obstacle != "" {
		fmt.Fprintf(w, "\nThe workers are not being restarted for this: %s.\n", advice.Obstacle)
	}
}
