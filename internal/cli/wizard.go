package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"strconv"
	"strings"

	"github.com/BurntSushi/toml"
	"github.com/spf13/cobra"

	"launcherd/internal/tune/served"
	"launcherd/internal/tune/wizard"
)

// A capacity is the wizard's answer, with what it went by.
type capacity struct {
	wizard.Result
	Model  string          `json:"model,omitempty"`
	Served *served.Summary `json:"served,omitempty"`

	inputs wizard.Inputs
}

func (a *app) wizardCommand() *cobra.Command {
	given, llmd := wizard.Inputs{Numbers: map[*wizard.Input]float64{}}, false
	cmd := &cobra.Command{
		Use:   "wizard [MODEL]",
		Short: "Work out how many requests a worker should be given",
		Long: "Work out how many requests a worker should be given, by llm-d's formulas.\n\n" +
			"With a MODEL, the numbers come from its engine and its traffic, and a flag replaces one of them.\nWith neither, it asks for them.",
		Example: "  launcherctl tune wizard gemma\n" +
			"  launcherctl tune wizard --throughput 12 --latency-sec 8 --gpu-blocks 30000 --isl-mean 900 --osl-mean 300",
		Args: atMostOne,
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			c, notes := capacity{inputs: given}, []string(nil)
			switch {
			case len(args) > 0:
				if c, notes, err = a.measureCapacity(cmd.Context(), args[0]); err != nil {
					return err
				}
				if maps.Copy(c.inputs.Numbers, given.Numbers); cmd.Flags().Changed(wizard.PrefixCachingFlag) {
					c.inputs.PrefixCaching = given.PrefixCaching
				}
			case len(given.Numbers) == 0 && isTerminal(a.in):
				if err := interview(cmd.Context(), a.in, a.log, &c.inputs); err != nil {
					return err
				}
			}
			if c.Result, err = wizard.Solve(c.inputs); err != nil {
				return a.refuseInputs(err)
			}
			for _, note := range append(notes, c.Notes...) {
				fmt.Fprintln(a.log, "warning:", note)
			}
			return a.print(c, func(w io.Writer) { printCapacity(w, c, llmd) })
		},
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	for _, input := range wizard.All {
		flags.Func(input.Flag, describeInput(input), func(text string) (err error) {
			given.Numbers[input], err = input.Parse(text)
			return err
		})
	}
	flags.BoolVar(&given.PrefixCaching, wizard.PrefixCachingFlag, false, "the engine has prefix caching on")
	flags.BoolVar(&llmd, "llm-d", false, "also print the configuration for llm-d's endpoint picker")
	return cmd
}

func describeInput(input *wizard.Input) string {
	if input.Default == 0 {
		return input.About
	}
	return fmt.Sprintf("%s (default %g)", input.About, input.Default)
}

func (a *app) measureCapacity(ctx context.Context, name string) (c capacity, notes []string, err error) {
	client, m, err := a.connectToModel(ctx, name)
	if err != nil {
		return c, nil, err
	}
	summary, err := client.Served(ctx, m.Name)
	if err != nil {
		return c, nil, err
	}
	if err := summary.Enough(); err != nil {
		return c, nil, fmt.Errorf("%w; send %s its usual requests, or leave out its name and give the numbers as flags", err, m.Name)
	}
	c.Model, c.Served = m.Name, &summary
	c.inputs, notes = wizard.Measured(summary)
	return c, notes, nil
}

// refuseInputs gives a program the error's code as well.
func (a *app) refuseInputs(err error) error {
	refusal, _ := errors.AsType[*wizard.Error](err)
	if err := a.print(refusal, func(io.Writer) {}); err != nil {
		return err
	}
	if refusal.Code == wizard.MissingInputs {
		return usagef("%w; or name a model, to measure them", err)
	}
	return err
}

func printCapacity(w io.Writer, c capacity, llmd bool) {
	if c.Served != nil {
		fmt.Fprintf(w, "From the last %d requests to %s:\n", c.Served.Requests, c.Model)
	}
	fmt.Fprintln(w, "launcherctl tune wizard", strings.Join(c.inputs.Flags(), " "))
	limit := func(n *int) string {
		if n == nil {
			return ""
		}
		return strconv.Itoa(*n)
	}
	t := newTable(w, "COMPUTE LIMIT", "MEMORY LIMIT", "BOTTLENECK", "BATCH", "BUFFER", "GATEWAY LIMIT")
	t.row(limit(c.ComputeLimit), limit(c.MemoryLimit), strings.ReplaceAll(c.Bottleneck, "_", " "), c.Active, c.Buffer, c.MaxConcurrency)
	t.print()

	if c.Served != nil && c.ComputeLimit == nil {
		fmt.Fprintln(w, "\nThe traffic was too light to show a compute limit, and memory's alone is no setting to use. Measure under load, or give --throughput and --latency-sec.")
		return
	}
	table := toml.Key{"models", "NAME"}
	if c.Model != "" {
		table[1] = c.Model
	}
	fmt.Fprintf(w, `
[%s]
args = "--max-num-seqs %d"  # beside its other flags

[%[1]s.admission]
detector    = "concurrency"
concurrency = %[3]d
headroom    = %.1[4]f
`, table, c.Active, c.MaxConcurrency, c.Headroom)
	if llmd {
		fmt.Fprintf(w, `
# For llm-d:
apiVersion: llm-d.ai/v1
kind: EndpointPickerConfig
featureGates: [flowControl]
plugins:
- type: concurrency-detector
  parameters: {maxConcurrency: %d, headroom: %.1f}
flowControl:
  saturationDetector: {pluginRef: concurrency-detector}
  maxRequests: 200
  maxBytes: 10Gi
`, c.MaxConcurrency, c.Headroom)
	}
}
