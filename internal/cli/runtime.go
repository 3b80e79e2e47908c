package cli

import (
	"context"
	"fmt"
	"io"
	"path/filepath"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"launcherd/internal/fleet"
	"launcherd/internal/install"
	"launcherd/internal/paths"
)

func (a *app) runtimeCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "runtime",
		Short: "Install and list the engines that models run on",
		Args:  cobra.NoArgs,
		RunE:  func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(a.runtimeInstallCommand(), a.runtimeListCommand())
	return cmd
}

func (a *app) runtimeInstallCommand() *cobra.Command {
	req := install.Request{Name: "default"}
	cmd := &cobra.Command{
		Use:   "install [NAME]",
		Short: "Install a vLLM release that suits this node",
		Long: `Install puts a vLLM release in a virtual environment called NAME ("default" unless given).
The release suits the NVIDIA driver or the TPUs. With neither it is a slow CPU build, for trying things out.
A repeat of the same request does nothing, and a runtime in use is never replaced.`,
		Example: `  launcherctl runtime install
  launcherctl runtime install next --version 0.35.0 --with lmcache`,
		Args: atMostOne,
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) > 0 {
				req.Name = args[0]
			}
			if !cmd.Flags().Changed("dir") {
				if req.Dir = a.runtimesFolder(); req.Dir != paths.SystemRuntimes && a.serviceAccount() != nil {
					fmt.Fprintln(a.log, "This runtime is for your own jobs. One for the service has to be installed under sudo.")
				}
			}
			return a.installRuntime(cmd.Context(), req)
		},
	}
	flags := cmd.Flags()
	flags.StringVar((*string)(&req.Target), "target", string(install.Auto), "the `kind` of device: auto, cuda, tpu or cpu")
	flags.StringVar(&req.Version, "version", "", "the vLLM `release` (default: one that suits the driver)")
	flags.StringArrayVar(&req.With, "with", nil, "a further `package`; may be repeated")
	flags.StringVar(&req.IndexURL, "index-url", "", "the package index's `URL` (default: pip's setting)")
	flags.StringVar(&req.Dir, "dir", "", "the `folder` that holds runtimes (default: the user's own or, for root beside the service, "+paths.SystemRuntimes+")")
	flags.StringVar(&req.Python, "python", "", "the Python `program` to build on (default: the first on PATH that will do)")
	flags.BoolVar(&req.Replace, "replace", false, "replace a different runtime of this name, unless it is in use")
	return cmd
}

func (a *app) installRuntime(ctx context.Context, req install.Request) error {
	if err := req.Check(); err != nil {
		return usageError{err}
	}
	var node fleet.Inventory
	if req.Target == install.Auto || req.Target == install.CUDA {
		var err error
		// With --target cuda the driver may be yet to come, as when an image is prepared.
		if node, err = a.hardware(ctx); err != nil && req.Target == install.Auto {
			return fmt.Errorf("cannot tell which vLLM suits this node (choose with --target cuda, tpu or cpu): %w", err)
		}
	}
	p := a.progress()
	result, err := install.Install(ctx, req, node, p.Set)
	p.Done()
	if err != nil {
		return err
	}
	return a.print(result, func(w io.Writer) { printInstalled(w, result) })
}

func printInstalled(w io.Writer, r install.Result) {
	state := "is already installed"
	if r.Changed {
		state = "is installed"
	}
	fmt.Fprintf(w, "Runtime %q (vLLM %s, %s) %s: %s\n", r.Name, r.VLLM, r.Target, state, r.Command)
	if r.Note != "" {
		fmt.Fprintln(w, r.Note)
	}
	if r.Name != "default" {
		fmt.Fprintf(w, "No model changes until the configuration names it, with runtime = %q under the model.\n", r.Name)
	}
	if dir := filepath.Dir(filepath.Dir(filepath.Dir(r.Command))); dir != paths.UserRuntimes() && dir != paths.SystemRuntimes {
		fmt.Fprintf(w, "launcherd does not look in that folder, so add this to the configuration:\n\n[runtimes.%s]\ncommand = [%q]\n", r.Name, r.Command)
	}
}

func (a *app) runtimeListCommand() *cobra.Command {
	var dirs []string
	cmd := &cobra.Command{
		Use:   "list",
		Short: "List the installed runtimes",
		Args:  cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			runtimes := []install.Runtime{}
			if dirs == nil {
				dirs = []string{paths.UserRuntimes(), paths.SystemRuntimes}
			}
			for _, dir := range dirs {
				found, err := install.List(dir)
				if err != nil {
					return err
				}
				runtimes = append(runtimes, found...)
			}
			return a.print(map[string]any{"runtimes": runtimes}, func(w io.Writer) { printRuntimes(w, runtimes) })
		},
	}
	cmd.Flags().StringArrayVar(&dirs, "dir", nil, "a `folder` that holds runtimes; may be repeated (default: the user's own, and "+paths.SystemRuntimes+")")
	return cmd
}

func printRuntimes(w io.Writer, runtimes []install.Runtime) {
	if len(runtimes) == 0 {
		fmt.Fprintln(w, "No runtime is installed. `launcherctl runtime install` makes one.")
		return
	}
	t := newTable(w, "NAME", "VLLM", "TARGET", "INSTALLED", "COMMAND", "WITH")
	for _, r := range runtimes {
		t.row(r.Name, r.VLLM, r.Target, r.Installed.Local().Format(time.DateOnly), r.Command, strings.Join(r.With, ", "))
	}
	t.print()
}
