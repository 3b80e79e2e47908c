package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"golang.org/x/term"

	"launcherd/internal/api"
	"launcherd/internal/events"
	"launcherd/internal/trend"
)

const (
	watchPatience = 5 * time.Second // with a daemon that is there and does not answer
	watchedEvents = 50
	steadyPoints  = 5 // that a shown rate is the mean of
)

// A glance is what one second of `status --watch` has found. Its JSON is that of `status`, and more.
type glance struct {
	Time        time.Time              `json:"time"`
	Error       string                 `json:"error,omitempty"` // in place of all that follows
	*api.Status                        // the last that was had
	Load        map[string]trend.Point `json:"load,omitempty"`
	Events      []events.Entry         `json:"events,omitempty"` // since the last glance

	trends map[string][]trend.Point
	recent []events.Entry
}

// A watcher follows one daemon, and those that come after it on its socket.
type watcher struct {
	feed eventFeed
	last glance
}

func (a *app) watch(ctx context.Context) error {
	var w watcher
	show := a.watchOutput()
	if isTerminal(a.out) {
		defer fmt.Fprintln(a.out) // after the ^C
	}
	for tick := time.Tick(trend.Every); ; {
		if w.last.Status == nil { // until one has answered, any of the usual daemons may be the one
			client, err := a.client(ctx)
			if err != nil {
				return err
			}
			w.feed.client = client
		}
		before := w.last
		if w.look(ctx); ctx.Err() != nil {
			return context.Cause(ctx)
		}
		if err := show(before, w.last); err != nil {
			return err
		}
		select {
		case <-tick:
		case <-ctx.Done():
		}
	}
}

func (w *watcher) look(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, watchPatience)
	defer cancel()
	g, client := &w.last, w.feed.client
	g.Time, g.Error, g.Events = time.Now(), "", nil
	status, err := client.Status(ctx)
	if errors.Is(err, context.DeadlineExceeded) {
		err = fmt.Errorf("launcherd has not answered for %v", watchPatience)
	}
	if err != nil {
		g.Error = err.Error()
		return
	}
	had := g.Status
	g.Status, g.Load = &status, map[string]trend.Point{}
	g.trends, _ = client.Trends(ctx) // a daemon from before an upgrade may have none
	for model, points := range g.trends {
		g.Load[model] = trend.Mean(lastOf(points, steadyPoints))
	}

	another := had != nil && had.PID != status.PID && len(g.recent) > 0
	if another { // its log may have begun anew, with other numbers
		w.feed.after = 0
	}
	entries, _ := w.feed.next(ctx) // they are only for operators
	if another {
		seen := g.recent[len(g.recent)-1].Time
		entries = slices.DeleteFunc(entries, func(e events.Entry) bool { return !e.Time.After(seen) })
	}
	if g.recent = lastOf(append(g.recent, entries...), watchedEvents); had != nil {
		g.Events = entries
	}
}

func lastOf[T any](all []T, n int) []T { return all[max(0, len(all)-n):] }

// watchOutput returns what shows each glance: as JSON, on a screen, or as lines of a log.
func (a *app) watchOutput() func(before, g glance) error {
	switch {
	case a.json:
		encoder := json.NewEncoder(a.out)
		encoder.SetEscapeHTML(false)
		return func(_, g glance) error {
			if g.Error != "" {
				g = glance{Time: g.Time, Error: g.Error}
			}
			return encoder.Encode(g)
		}
	case isTerminal(a.out) && os.Getenv("TERM") != "dumb":
		return func(before, g glance) error {
			width, height, err := term.GetSize(int(a.out.Fd()))
			if err != nil || width == 0 || height == 0 { // as on a serial line
				width, height = 80, 24
			}
			_, err = a.out.WriteString(redraw(screenOf(g, width, height), height, before.Time.IsZero()))
			return err
		}
	}
	return func(before, g glance) error {
		_, err := a.out.WriteString(logOf(before, g))
		return err
	}
}
