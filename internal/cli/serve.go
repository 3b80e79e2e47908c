package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/spf13/cobra"

	"launcherd/internal/api"
	"launcherd/internal/config"
	"launcherd/internal/events"
	"launcherd/internal/fleet"
)

func (a *app) serveCommand() *cobra.Command {
	var (
		adhoc config.Adhoc
		text  string
	)
	cmd := &cobra.Command{
		Use:   "serve MODEL [-- VLLM FLAGS]",
		Short: "Serve one model in the foreground, with no configuration and no root",
		Long:  "Serve one model in the foreground, with no configuration and no root. Its workers\nend when this command does. With --config, that file's runtimes, devices, keys\nand gateway settings apply.",
		Example: "  launcherctl serve Qwen/Qwen3-8B\n" +
			"  launcherctl serve Qwen/Qwen3-32B --replicas fill -- -tp 2 --max-num-seqs 128",
		Args: func(cmd *cobra.Command, args []string) error {
			if dash := cmd.ArgsLenAtDash(); dash == 1 || dash < 0 && len(args) == 1 {
				return nil
			}
			return errors.New("name one model, a hub repository or a folder; vLLM's own flags go after --")
		},
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			if adhoc.Args, err = config.SplitArgs(text); err != nil {
				return usagef("--args: %w", err)
			}
			adhoc.Base, adhoc.Model, adhoc.Args = a.configPath, args[0], append(adhoc.Args, args[1:]...)
			return a.serve(cmd.Context(), adhoc)
		},
	}
	cmd.SetFlagErrorFunc(func(_ *cobra.Command, err error) error { return fmt.Errorf("%w; vLLM's own flags go after --", err) })
	flags := cmd.Flags()
	flags.StringVar(&text, "args", "", "vLLM's `flags` in one string, quoted as for a shell")
	flags.StringVar(&adhoc.Name, "name", "", "the `name` that clients ask for (default MODEL)")
	flags.StringVar(&adhoc.Replicas, "replicas", "", "how many workers: `N`, or \"fill\" (default 1)")
	flags.StringVar(&adhoc.TensorParallel, "tensor-parallel", "", "GPUs for each worker: `N`, or \"auto\" (default 1)")
	flags.StringVar(&adhoc.Runtime, "runtime", "", "the `name` of an installed or configured runtime")
	flags.StringArrayVar(&adhoc.Listen, "listen", nil, "serve on this `address`, HOST:PORT or unix:PATH (default 127.0.0.1:8000)")
	flags.StringVar(&adhoc.Auth, "auth", "", "say `none` to listen beyond loopback with no keys")
	return cmd
}

func (a *app) serve(ctx context.Context, adhoc config.Adhoc) (err error) {
	adhoc.ControlSocket = a.socketPath
	p := a.progress()
	defer p.Done()
	private, err := startPrivate(ctx, adhoc, p)
	if err != nil {
		return err
	}
	defer func() {
		p.Done()
		failed, logged := errors.AsType[startError](err)
		if logged = logged && failed.logged(); logged {
			err = private.quoteLog(failed)
		}
		err = cmp.Or(private.stop(a.log, logged), unlessInterrupted(ctx, err))
	}()

	feed := eventFeed{client: private.client}
	status, err := await(private.ctx, private.client, api.Target{Model: private.model}, readyAtSecondTry, func(text string) {
		entries, _ := feed.next(ctx) // the next status will fail in the same way
		for _, e := range entries {
			if e.Trouble {
				p.Println("warning: " + e.Message)
			}
		}
		p.Set(text)
	})
	if err != nil {
		return err
	}
	p.Done()
	if err := a.print(status, func(w io.Writer) { printWelcome(w, status, private.hint) }); err != nil {
		return err
	}
	return feed.follow(private.ctx, func(entries []events.Entry) {
		for _, e := range entries {
			if e.Trouble || e.Attempt > 1 {
				fmt.Fprintln(a.log, describeEvent(e))
			}
		}
	})
}

// readyAtSecondTry bears with one failure that a retry may mend, such as a port that was taken.
func readyAtSecondTry(m api.Model, workers []api.Worker) (bool, error) {
	workers = slices.Clone(workers)
	for i, w := range workers {
		if w.FailedStarts == 1 && (startError{w}).retried() {
			workers[i].FailedStarts = 0
		}
	}
	return allReady(m, workers)
}

func printWelcome(w io.Writer, status api.Status, hint string) {
	m := status.Models[0]
	endpoint := status.Endpoints[0]
	curl := []string{"curl", api.BaseURL(endpoint) + "/v1/chat/completions"}
	if a := api.Address(endpoint); a.Network == "unix" {
		curl = append(curl, "--unix-socket", a.Addr)
	}
	body, _ := json.Marshal(conversation{Model: m.Name, Messages: []message{{"user", "Say hello."}}, MaxTokens: 32})
	curl = append(curl, "-H", "Content-Type: application/json", "-d", string(body))

	line := shellLine(curl...)
	if len(status.Keys) > 0 {
		line += ` -H "Authorization: Bearer $OPENAI_API_KEY"`
	}

	var devices []int
	for _, worker := range m.Workers {
		devices = append(devices, worker.Devices...)
	}
	slices.Sort(devices)
	where := "the CPU"
	if len(devices) > 0 {
		where = "GPU " + fleet.JoinIndexes(devices)
	}
	fmt.Fprintf(w, "%s is ready on %s, at %s. Try it:\n\n%s\n\n", m.Name, where, endpoint, line)
	fmt.Fprintf(w, "`launcherctl%s status`, `logs` and `chat` work from another terminal. Ctrl-C stops it.\n", hint)
}
