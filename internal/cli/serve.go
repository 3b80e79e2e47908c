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
	"launcherd/internal/fleet"
	"launcherd/internal/shell"
)

func (a *app) serveCommand() *cobra.Command {
	var (
		listen []string
		auth   string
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
	}
	model := addModelFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		adhoc, err := model.adhoc(args[0])
		if err != nil {
			return err
		}
		adhoc.Args, adhoc.Listen, adhoc.Auth, adhoc.ControlSocket = append(adhoc.Args, args[1:]...), listen, auth, a.socketPath
		return unlessInterrupted(cmd.Context(), a.serve(cmd.Context(), adhoc))
	}
	cmd.SetFlagErrorFunc(func(_ *cobra.Command, err error) error { return fmt.Errorf("%w; vLLM's own flags go after --", err) })
	flags := cmd.Flags()
	flags.StringArrayVar(&listen, "listen", nil, "serve on this `address`, HOST:PORT or unix:PATH (default 127.0.0.1:8000)")
	flags.StringVar(&auth, "auth", "", "with the `mode` none, listen beyond loopback with no keys")
	return cmd
}

func (a *app) serve(ctx context.Context, adhoc config.Adhoc) error {
	p, status, err := a.startPrivate(ctx, adhoc)
	if err != nil {
		return err
	}
	if err = a.print(status, func(w io.Writer) { printWelcome(w, status, p.config.ControlSocket) }); err == nil {
		err = p.reportTrouble(p.ctx)
	}
	return cmp.Or(p.stop(), err)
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

func printWelcome(w io.Writer, status api.Status, socket string) {
	m := status.Models[0]
	endpoint := status.Endpoints[0]
	curl := []string{"curl", api.BaseURL(endpoint) + "/v1/chat/completions"}
	if a := api.Address(endpoint); a.Network == "unix" {
		curl = append(curl, "--unix-socket", a.Addr)
	}
	body, _ := json.Marshal(conversation{Model: m.Name, Messages: []message{{"user", "Say hello."}}, MaxTokens: 32})
	curl = append(curl, "-H", "Content-Type: application/json", "-d", string(body))

	line := shell.Line(curl...)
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
		where = status.Inventory.Kind.Noun() + " " + fleet.JoinIndexes(devices)
	}
	fmt.Fprintf(w, "%s is ready on %s, at %s. Try it:\n\n%s\n\n", m.Name, where, endpoint, line)
	if status.Page != "" {
		fmt.Fprintln(w, "The status page is at", status.Page)
	}
	var hint string
	if socket != userSocket() {
		hint = " --socket " + shell.Word(socket)
	}
	fmt.Fprintf(w, "`launcherctl%s status`, `logs` and `chat` work from another terminal. Ctrl-C stops it.\n", hint)
}
