// Command bench measures launcherd, and writes the figures of docs/performance.md.
// It is run from the repository's root, usually by `make bench`.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"launcherd/internal/bench/load"
	"launcherd/internal/socket"
)

const maxRounds = 100

func main() {
	log.SetFlags(0)
	if len(os.Args) > 1 && os.Args[1] == "serve" {
		log.Fatal(standIn(os.Args))
	}
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
	err := command().ExecuteContext(ctx)
	stop()
	if err != nil {
		os.Exit(1)
	}
}

// standIn is this program as an engine, which takes vLLM's command line.
func standIn(argv []string) error {
	l, err := socket.Listen(engineAddress(argv))
	if err != nil {
		return err
	}
	return load.Serve(l)
}

// options are the flags that all parts share.
type options struct {
	launcherd string
	tools     string
	page      page
}

func command() *cobra.Command {
	var o options
	root := &cobra.Command{Use: "bench", Short: "Measure launcherd", SilenceUsage: true}
	root.CompletionOptions.DisableDefaultCmd = true
	root.PersistentFlags().StringVar(&o.launcherd, "launcherd", "bin/launcherd", "the `program` to measure")
	root.PersistentFlags().StringVar(&o.tools, "tools", "", "the `folder` that the Makefile installs the peers in")
	root.PersistentFlags().StringVar(&o.page.path, "page", "", "a Markdown `file` whose marked figures are to be replaced")
	root.AddCommand(gatewaysCommand(&o), realCommand(&o), curatorCommand(&o), batchSizeCommand(&o), &cobra.Command{
		Use: "simulated", Short: "Collect the figures of the simulations of admission, routing and the tuning policy", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return collect(cmd.Context(), o.page, simulatedTables, "-v", "-run", "Simulated", "./admission/internal/gate")
		},
	}, &cobra.Command{
		Use: "scale", Short: "Collect the figures of the benchmarks at ten times the usual size", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return collect(cmd.Context(), o.page, scaleTables, "-run", "^$", "-bench", "Scale", "./admission/...", "./internal/gateway/...")
		},
	})
	return root
}

func gatewaysCommand(o *options) *cobra.Command {
	var c comparison
	cmd := &cobra.Command{Use: "gateways", Short: "Compare launcherd with its peers, on stand-in engines", Args: cobra.NoArgs}
	flags := cmd.Flags()
	names := flags.StringSlice("gateways", []string{"launcherd", "sglang-router", "vllm-router", haproxy, "nginx", direct},
		"what to measure; also launcherd-unix, or the path of another launcherd")
	loads := flags.StringSlice("scenarios", []string{"small", "long", "stream", "hold"}, "under which loads")
	seconds := flags.Float64("seconds", 2, "the length of one measurement")
	flags.IntVar(&c.rounds, "rounds", 5, "how often each is repeated")
	flags.BoolVar(&c.lenient, "lenient", false, "only warn of bunched events, for a busy machine")
	flags.StringVar(&c.profile, "perf", "", "record launcherd's last measurement in this `file`, with perf")
	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		if !(*seconds >= 0.1 && *seconds <= load.MaxDuration.Seconds()) || c.rounds < 1 || c.rounds > maxRounds {
			return fmt.Errorf("--seconds must be from 0.1 to %g, and --rounds from 1 to %d", load.MaxDuration.Seconds(), maxRounds)
		}
		c.duration = time.Duration(*seconds * float64(time.Second))
		known := gateways(o.launcherd, o.tools)
		for _, name := range *names {
			if strings.Contains(name, "/") {
				known = append(known, launcherd(name, name, "tcp"))
			}
		}
		if c.gateways, err = choose(known, *names, func(g gateway) string { return g.name }); err != nil {
			return err
		}
		if c.scenarios, err = choose(scenarios, *loads, func(s scenario) string { return s.name }); err != nil {
			return err
		}
		if err := shareFileLimit(); err != nil {
			return err
		}
		if err := c.run(cmd.Context()); err != nil {
			return err
		}
		if err := o.page.publish("gateways", c.report()); err != nil {
			return err
		}
		return o.page.illustrate(c.chart)
	}
	return cmd
}

func realCommand(o *options) *cobra.Command {
	cmd := &cobra.Command{Use: "real", Short: "Measure real vLLM through launcherd and directly, and with speculation", Args: cobra.NoArgs}
	engine := cmd.Flags().String("vllm", "", "the `program` to serve with")
	rounds := cmd.Flags().Int("rounds", 8, "how often each measurement is repeated")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if *engine == "" || *rounds < 1 || *rounds > maxRounds {
			return fmt.Errorf("--vllm must name a program, as `make bench-real` does, and --rounds be from 1 to %d", maxRounds)
		}
		program, err := filepath.Abs(*engine)
		if err != nil {
			return err
		}
		return measureReal(cmd.Context(), o, program, *rounds)
	}
	return cmd
}

// choose returns the named items, each once.
func choose[T any](known []T, names []string, nameOf func(T) string) (chosen []T, err error) {
	var choices []string
	for _, item := range known {
		choices = append(choices, strings.ToLower(nameOf(item)))
	}
	var taken []int
	for _, name := range names {
		switch i := slices.Index(choices, strings.ToLower(strings.TrimSpace(name))); {
		case i < 0:
			return nil, fmt.Errorf("cannot measure %q: choose from %s", name, strings.Join(choices, ", "))
		case !slices.Contains(taken, i):
			taken, chosen = append(taken, i), append(chosen, known[i])
		}
	}
	if len(chosen) == 0 {
		return nil, errors.New("nothing to measure: choose from " + strings.Join(choices, ", "))
	}
	return chosen, nil
}

// shareFileLimit passes on the limit on open files that Go has raised for this process alone.
func shareFileLimit() error {
	var limit syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit); err != nil {
		return err
	}
	return syscall.Setrlimit(syscall.RLIMIT_NOFILE, &limit)
}
