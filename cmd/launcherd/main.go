// Command launcherd serves language models from this node's GPUs. It also runs
// as its own helpers: the shim of each worker, and the probe and the watcher of the GPUs.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"syscall"

	"github.com/spf13/pflag"

	"launcherd/daemon"
	"launcherd/internal/change"
	"launcherd/internal/config"
	"launcherd/internal/nvmlprobe"
	"launcherd/internal/paths"
	"launcherd/internal/systemd"
	"launcherd/internal/version"
	"launcherd/launcher"
)

const help = `Usage: launcherd [--config FILE]

Serves the configured models in the foreground, until SIGTERM or SIGINT.
Use launcherctl to add models, to look at them and to change them.

  --config FILE   the configuration (default: %s
                  if that exists, else %s)
  --version       print the version
`

var errUsage = errors.New("see launcherd --help")

func main() {
	leaveCores()
	var err error
	switch args := os.Args[1:]; {
	case len(args) == 2 && args[0] == "shim":
		err = launcher.Shim(args[1])
	case len(args) == 1 && args[0] == "probe":
		err = nvmlprobe.Run(os.Stdout)
	case len(args) > 1 && args[0] == "watch":
		err = nvmlprobe.Watch(args[1:], os.Stdin, os.Stdout)
	case len(args) == 1 && args[0] == "private":
		err = runPrivate()
	default:
		err = runService(args)
	}
	if problems, ok := errors.AsType[config.Problems](err); ok {
		fmt.Fprintln(os.Stderr, problems)
		os.Exit(2)
	} else if err != nil {
		fmt.Fprintln(os.Stderr, "launcherd:", err)
		if errors.Is(err, errUsage) {
			os.Exit(2)
		}
		os.Exit(1)
	}
}

// leaveCores keeps the daemon to half of the cores, and to eight, unless
// GOMAXPROCS is set. The engines need the rest, and an idle thread is not free:
// the scheduler wakes it to look for work whenever events come together.
func leaveCores() {
	if os.Getenv("GOMAXPROCS") == "" {
		runtime.GOMAXPROCS(min(max(runtime.GOMAXPROCS(0)/2, 1), 8))
	}
}

// runService is run, with a failure passed on to systemd or to the daemon that is handing over.
func runService(args []string) error {
	service, err := systemd.Connect()
	if err == nil {
		err = run(args, service)
	}
	if err != nil {
		service.Fail(err)
	}
	return err
}

func run(args []string, service *systemd.Manager) error {
	flags := pflag.NewFlagSet("launcherd", pflag.ContinueOnError)
	path := flags.String("config", config.Find(), "")
	showVersion := flags.Bool("version", false, "")
	flags.Usage = func() { fmt.Printf(help, paths.UserConfig(), paths.SystemConfig) }
	switch err := flags.Parse(args); {
	case errors.Is(err, pflag.ErrHelp):
		return nil
	case err != nil:
		return fmt.Errorf("%w; %w", err, errUsage)
	case flags.NArg() > 0:
		return fmt.Errorf("unexpected %q: commands go to launcherctl; %w", flags.Arg(0), errUsage)
	case *showVersion:
		fmt.Println("launcherd", version.Number)
		return nil
	}
	log := systemd.Logger()
	stop, hurry := onSignals(context.Background())
	apply := make(chan os.Signal, 1)
	signal.Notify(apply, syscall.SIGHUP)
	c, err := firstConfig(*path, service)
	if err != nil {
		return err
	}
	if c.Path == "" {
		log.Warn("there is no configuration, so no model is served", "tried", paths.UserConfig()+" and "+paths.SystemConfig)
	}
	return daemon.Run(stop, daemon.Options{Config: c, Log: log, Hurry: hurry.Done(), Apply: apply, Service: service, Program: program()})
}

// firstConfig returns the configuration to start on. Broken files fail a reload,
// since the daemon that is running can go on, and the operator is there to be told.
func firstConfig(path string, service *systemd.Manager) (*config.Config, error) {
	if p := service.Predecessor; p != nil && !p.Rescue {
		if _, err := config.Load(path); err != nil {
			return nil, err
		}
	}
	return change.First(path)
}

// program returns the path that this process was started by, where an upgrade puts its successor.
func program() string {
	if path, err := exec.LookPath(os.Args[0]); err == nil {
		return path
	}
	return os.Args[0]
}

// onSignals returns contexts that end at the first SIGTERM or SIGINT, and at the second.
func onSignals(parent context.Context) (first, second context.Context) {
	second, hurry := context.WithCancel(parent)
	first, stop := context.WithCancel(second)
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, syscall.SIGTERM, syscall.SIGINT)
	// A closed terminal or log pipe must not take the gateway away from running workers.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGHUP, syscall.SIGPIPE)
	go func() {
		<-signals
		stop()
		<-signals
		hurry()
	}()
	return first, second
}
