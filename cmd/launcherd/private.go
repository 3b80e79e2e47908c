package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"os"

	"launcherd/daemon"
	"launcherd/internal/config"
	"launcherd/internal/jobdir"
)

// runPrivate serves for launcherctl, which writes the model to standard input
// and holds that open for as long as it lives. It reads the events itself.
func runPrivate() error {
	var adhoc config.Adhoc
	if err := json.NewDecoder(os.Stdin).Decode(&adhoc); err != nil {
		return fmt.Errorf("only launcherctl may start a private launcher: %w", err)
	}
	c, err := adhoc.Load()
	if err != nil {
		return err
	}
	owned, orphan := context.WithCancel(context.Background())
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		orphan()
	}()
	log := slog.New(slog.DiscardHandler)
	stop, hurry := onSignals(owned)
	err = daemon.Run(stop, daemon.Options{Config: c, Log: log, Private: true, Hurry: hurry.Done()})
	if owned.Err() != nil { // launcherctl is no longer there to tidy up
		jobdir.Bury(c.StateDir)
		jobdir.Bury(os.TempDir())
	}
	return err
}
