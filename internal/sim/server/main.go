// Package server is a stand-in for "vllm serve". It takes vLLM's flags, prints
// its start-up markers, and answers on its routes at the pace of the engine model
// in package sim. Faults and cues make it fail in the ways that vLLM does.
//
// It acts as a whole process: it handles signals, and some cues end the program.
package server

import (
	"cmp"
	"context"
	"embed"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"
)

// version is the release of vLLM that is imitated, and that captured comes from.
const version = "0.33.0"

//go:embed captured
var captured embed.FS

// exit ends the program with a status, after printing its text.
type exit struct {
	status int
	text   string
}

func (e exit) Error() string { return e.text }

// Main runs the command line that follows the program's name, and returns the
// exit status.
func Main(args []string) int {
	if len(args) == 1 && (args[0] == "--version" || args[0] == "-v") {
		fmt.Println(version)
		return 0
	}
	err := run(args)
	if e, ok := errors.AsType[exit](err); ok {
		fmt.Fprint(os.Stderr, e.text)
		return e.status
	} else if err != nil {
		fmt.Fprintln(os.Stderr, "enginesim:", err)
		return 1
	}
	return 0
}

func run(args []string) error {
	set, err := readSettings()
	if err != nil {
		return err
	}
	opts, err := parseOptions(args, set.profile)
	if err != nil {
		return err
	}
	if err := set.readFaults(); err != nil {
		return err
	}
	stopSignals := []os.Signal{os.Interrupt, syscall.SIGTERM}
	if set.faults.has("ignore-sigterm") {
		signal.Ignore(syscall.SIGTERM)
		stopSignals = stopSignals[:1]
	}
	ctx, stop := signal.NotifyContext(context.Background(), stopSignals...)
	defer stop()

	var children []int
	if set.faults.has("children") {
		if children, err = startChildren(); err != nil {
			return err
		}
	}
	rec, err := newRecorder(set.recordDir, args, children)
	if err != nil {
		return err
	}
	listener, err := startUp(ctx, opts, set)
	if errors.Is(err, context.Canceled) {
		return nil
	} else if err != nil {
		return err
	}
	if err := rec.ready(); err != nil {
		return err
	}
	fmt.Fprintln(os.Stderr, "INFO:     Application startup complete.")
	return serve(ctx, listener, newAPI(opts, set, rec), set.keepAlive)
}

// serve answers until it is told to stop or the engine dies. Like vLLM, it
// reports success either way.
func serve(ctx context.Context, l net.Listener, a *api, keepAlive time.Duration) error {
	const grace = time.Second
	srv := &http.Server{Handler: a, IdleTimeout: cmp.Or(keepAlive, time.Nanosecond)}
	failed := make(chan error, 1)
	go func() { failed <- srv.Serve(l) }()
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
		a.engine.kill()
	case <-a.engine.dead:
		logf("APIServer", "ERROR", "vllm.v1.engine.exceptions.EngineDeadError: EngineCore encountered an issue. See stack trace (above) for the root cause.")
		_ = sleep(ctx, grace) // while /health says 503
	}
	ctx, cancel := context.WithTimeout(context.Background(), grace)
	defer cancel()
	_ = srv.Shutdown(ctx) // the exit cuts off whoever is left
	return nil
}
