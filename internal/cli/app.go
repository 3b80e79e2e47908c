// Package cli is launcherctl. Each command has a file, which parses, calls and prints.
package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"launcherd/internal/api"
	"launcherd/internal/config"
	"launcherd/internal/fleet"
	"launcherd/internal/node"
	"launcherd/internal/paths"
	"launcherd/internal/version"
)

// An app is one run of launcherctl.
type app struct {
	in       *os.File
	out, log *os.File

	configPath, socketPath string
	json                   bool
}

// A usageError is the caller's mistake, and gives exit status 2.
type usageError struct{ error }

func usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

// An exitStatus ends a command that has already said all there is to say.
type exitStatus int

func (s exitStatus) Error() string { return fmt.Sprintf("exit status %d", int(s)) }

// Main runs launcherctl with the arguments that follow its name, and returns its exit status.
func Main(args []string) int {
	a := &app{in: os.Stdin, out: os.Stdout, log: os.Stderr}
	ctx, stop := signal.NotifyContext(context.Background(), endingSignals()...)
	defer stop()

	root, parsed := a.rootCommand(), false
	root.PersistentPreRun = func(*cobra.Command, []string) { parsed = true }
	root.SetArgs(args)
	cmd, err := root.ExecuteContextC(ctx)
	if err != nil && !parsed {
		err = usagef("%w\nSee `%s --help`.", err, cmd.CommandPath())
	}
	return a.report(err)
}

// Commands returns the tree of commands, from which the man pages and completions are made.
func Commands() *cobra.Command { return new(app).rootCommand() }

// endingSignals returns those that end a command. Under nohup, SIGHUP stays ignored.
func endingSignals() []os.Signal {
	if signal.Ignored(syscall.SIGHUP) {
		return []os.Signal{syscall.SIGINT, syscall.SIGTERM}
	}
	return []os.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP}
}

func (a *app) rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:           "launcherctl",
		Short:         "Serve language models from this node's GPUs",
		Version:       version.Number,
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.SetUsageTemplate(strings.ReplaceAll(root.UsageTemplate(), ".FlagUsages |", ".FlagUsages | plainSwitches |"))
	cobra.AddTemplateFunc("plainSwitches", strings.NewReplacer("[=true|false]", strings.Repeat(" ", len("[=true|false]"))).Replace)
	flags := root.PersistentFlags()
	flags.StringVar(&a.configPath, "config", "", "the configuration `file`, which also names the daemon's socket")
	flags.StringVar(&a.socketPath, "socket", "", "the daemon's control socket, at this `path`")
	flags.BoolVar(&a.json, "json", false, "print JSON")

	group := func(title string, commands ...*cobra.Command) {
		root.AddGroup(&cobra.Group{ID: title, Title: title})
		for _, c := range commands {
			c.GroupID = title
			root.AddCommand(c)
		}
	}
	group("Set up:", a.serveCommand(), a.runtimeCommand(), a.addCommand(), a.removeCommand(), a.asService(a.pullCommand()), a.keyCommand(), a.asService(a.checkCommand()), a.asService(a.planCommand()))
	group("Look:", a.statusCommand(), a.devicesCommand(), a.logsCommand(), a.eventsCommand(), a.doctorCommand(), a.chatCommand())
	group("Change:", a.applyCommand(), a.rollbackCommand(), a.startCommand(), a.stopCommand(), a.restartCommand(), a.reloadCommand(), a.cordonCommand(), a.uncordonCommand())
	group("Tune:", a.tuneCommand())
	group("For jobs:", a.runCommand(), a.batchCommand(), a.slurmCommand())
	return root
}

// noArgs is for commands that are about the whole node.
func noArgs(cmd *cobra.Command, args []string) error {
	if len(args) > 0 {
		return fmt.Errorf("%s is about the whole node and takes no %q; a configuration file goes after --config", cmd.Name(), args[0])
	}
	return nil
}

func atMostOne(cmd *cobra.Command, args []string) error {
	if len(args) > 1 {
		return fmt.Errorf("%q is one argument too many for `%s %s`", args[1], cmd.Parent().CommandPath(), cmd.Use)
	}
	return nil
}

func exactlyOne(cmd *cobra.Command, args []string) error {
	if len(args) == 0 {
		return fmt.Errorf("an argument is missing: write `%s %s`", cmd.Parent().CommandPath(), cmd.Use)
	}
	return atMostOne(cmd, args)
}

// report prints an error, and returns the exit status for it.
func (a *app) report(err error) int {
	if err == nil {
		return 0
	}
	if status, ok := errors.AsType[exitStatus](err); ok {
		return int(status)
	}
	if problems, ok := errors.AsType[config.Problems](err); ok {
		fmt.Fprintln(a.log, problems)
		return 2
	}
	if errors.Is(err, context.Canceled) {
		err = errors.New("interrupted")
	}
	fmt.Fprintln(a.log, "launcherctl:", err)
	if errors.Is(err, api.ErrNoDaemon) && a.socketPath == "" && a.serviceAccount() != nil {
		fmt.Fprintln(a.log, "`sudo launcherctl doctor` says whether the service is stopped or cannot start, and why.")
	}
	if errors.As(err, new(usageError)) {
		return 2
	}
	return 1
}

// print writes v as JSON if that was asked for, and otherwise lets human write.
func (a *app) print(v any, human func(w io.Writer)) error {
	if !a.json {
		human(a.out)
		return nil
	}
	encoder := json.NewEncoder(a.out)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "  ")
	return encoder.Encode(v)
}

func (a *app) configFile() string { return cmp.Or(a.configPath, config.Find()) }

// client returns a client of the daemon that the flags name. Given none, it
// takes the first that answers of a job's own, the configured one, a `serve`, and the service.
func (a *app) client(ctx context.Context) (*api.Client, error) {
	if a.socketPath != "" {
		return api.NewClient(a.socketPath), nil
	}
	configured, err := config.Socket(a.configFile())
	if a.configPath != "" {
		return api.NewClient(configured), err
	}
	for _, path := range []string{os.Getenv(socketVariable), configured, userSocket(), paths.SystemSocket} {
		if path != "" && answers(ctx, path) {
			return api.NewClient(path), nil
		}
	}
	return api.NewClient(configured), err
}

// socketVariable names the control socket of the job that a program is part of.
const socketVariable = "LAUNCHERD_SOCKET"

func userSocket() string { return paths.SocketIn(paths.UserState()) }

func answers(ctx context.Context, socket string) bool {
	_, err := api.NewClient(socket).Status(ctx)
	return !errors.Is(err, api.ErrNoDaemon)
}

// connect returns a client and the daemon's status, which most commands begin with.
func (a *app) connect(ctx context.Context) (*api.Client, api.Status, error) {
	client, err := a.client(ctx)
	if err != nil {
		return nil, api.Status{}, err
	}
	status, err := client.Status(ctx)
	return client, status, err
}

// connectSoon is connect for a command that scripts run straight after `launcherd &`.
func (a *app) connectSoon(ctx context.Context) (*api.Client, api.Status, error) {
	for deadline := time.Now().Add(3 * time.Second); ; {
		client, status, err := a.connect(ctx)
		if !errors.Is(err, api.ErrNoDaemon) || time.Now().After(deadline) || pause(ctx, pollEvery) != nil {
			return client, status, err
		}
	}
}

// noteOutdated warns someone who has edited the configuration that the daemon has not read it.
func (a *app) noteOutdated(ctx context.Context, client *api.Client) {
	if outdated, _ := client.Outdated(ctx); outdated { // strangers are not told
		fmt.Fprintln(a.log, "warning: the configuration has changed since launcherd read it; `launcherctl apply` puts it in force")
	}
}

// hardware looks at what the node has, whatever topology the configuration names.
func (a *app) hardware(ctx context.Context) (fleet.Inventory, error) {
	var here config.Config
	if c, err := config.Load(a.configFile()); err == nil { // it may well lack the runtime that is to be installed
		here.Sysfs = c.Sysfs
	}
	read, err := node.Inventory(&here, findLauncherd())
	if err != nil {
		return fleet.Inventory{}, err
	}
	return read(ctx)
}

// findLauncherd prefers the one beside this program, which is of the same release.
func findLauncherd() string {
	if self, err := os.Executable(); err == nil {
		if sibling, err := exec.LookPath(filepath.Join(filepath.Dir(self), "launcherd")); err == nil {
			return sibling
		}
	}
	return "launcherd"
}
