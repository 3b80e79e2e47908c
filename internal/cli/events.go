package cli

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"launcherd/internal/api"
	"launcherd/internal/events"
)

func (a *app) eventsCommand() *cobra.Command {
	var (
		count  uint
		follow bool
	)
	cmd := &cobra.Command{
		Use:   "events [MODEL]",
		Short: "Show what has happened: starts, stops, crashes and their causes",
		Long:  "Show what has happened: starts, stops, crashes and their causes.\nWith --json it prints an array or, when following, an object on each line.",
		Args:  atMostOne,
		RunE: func(cmd *cobra.Command, args []string) error {
			ctx := cmd.Context()
			client, status, err := a.connect(ctx)
			if err != nil {
				return err
			}
			feed := eventFeed{client: client}
			if len(args) > 0 {
				target, err := resolve(status, args[0])
				if err != nil {
					return err
				}
				feed.model = target.Model
			}
			entries, err := feed.next(ctx)
			if err != nil {
				return err
			}
			entries = entries[len(entries)-int(min(count, uint(len(entries)))):]
			if !follow {
				return a.print(entries, func(io.Writer) { a.printEvents(entries) })
			}
			a.printEvents(entries)
			return unlessInterrupted(ctx, feed.follow(ctx, a.printEvents))
		},
	}
	cmd.Flags().UintVarP(&count, "count", "n", 100, "show the last `N` events")
	cmd.Flags().BoolVarP(&follow, "follow", "f", false, "go on showing new events")
	return cmd
}

// An eventFeed hands out each of a daemon's events once.
type eventFeed struct {
	client *api.Client
	model  string // only this one's, if it is set
	after  int64
}

func (f *eventFeed) next(ctx context.Context) ([]events.Entry, error) {
	entries, err := f.client.Events(ctx, f.after)
	if len(entries) > 0 {
		f.after = entries[len(entries)-1].Seq
	}
	return slices.DeleteFunc(entries, func(e events.Entry) bool { return f.model != "" && e.Model != f.model }), err
}

func (f *eventFeed) follow(ctx context.Context, show func([]events.Entry)) error {
	for {
		entries, err := f.next(ctx)
		if show(entries); err == nil {
			err = pause(ctx, 5*pollEvery)
		}
		if err != nil {
			return err
		}
	}
}

func (a *app) printEvents(entries []events.Entry) {
	for _, e := range entries {
		if a.json {
			_ = json.NewEncoder(a.out).Encode(e)
		} else {
			fmt.Fprintln(a.out, describeEvent(e))
		}
	}
}

func describeEvent(e events.Entry) string {
	return e.Time.Local().Format(time.DateTime) + "  " + tellEvent(e)
}

func tellEvent(e events.Entry) string {
	const listed = 5
	lines := []string{e.Message}
	if e.Line != "" {
		lines = append(lines, "engine: "+e.Line)
	}
	if e.InFlight > listed {
		lines = append(lines, fmt.Sprintf("%d requests were in flight; --json lists them, and these are the oldest", e.InFlight))
	}
	for _, r := range e.Requests[:min(len(e.Requests), listed)] {
		lines = append(lines, fmt.Sprintf("in flight: %s, %s, %s, for %s",
			r.ID, r.Route, humanize.IBytes(uint64(r.Bytes)), e.Time.Sub(r.Arrived).Round(100*time.Millisecond)))
	}
	return strings.Join(lines, "\n    ")
}
