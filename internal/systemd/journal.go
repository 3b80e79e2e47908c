package systemd

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/coreos/go-systemd/v22/journal"
)

// Logger returns a logger for standard error or, where that is the journal, one that gives the journal fields and priorities.
func Logger() *slog.Logger {
	if connected, _ := journal.StderrIsJournalStream(); connected && journal.Enabled() {
		return slog.New(journalHandler{send: journal.Send})
	}
	return slog.New(slog.NewTextHandler(os.Stderr, nil))
}

// fields are the attributes that the journal can be searched by, as LAUNCHERD_MODEL and so on.
var fields = []string{"event", "model", "worker", "attempt", "plugin", "request"}

type journalHandler struct {
	send  func(message string, priority journal.Priority, fields map[string]string) error
	attrs []slog.Attr
}

func (journalHandler) Enabled(_ context.Context, level slog.Level) bool {
	return level >= slog.LevelInfo
}

func (h journalHandler) WithAttrs(attrs []slog.Attr) slog.Handler {
	h.attrs = slices.Concat(h.attrs, attrs)
	return h
}

// WithGroup changes nothing, since the journal's fields are flat.
func (h journalHandler) WithGroup(string) slog.Handler { return h }

func (h journalHandler) Handle(_ context.Context, r slog.Record) error {
	attrs := slices.AppendSeq(slices.Clone(h.attrs), r.Attrs)
	isEvent := slices.ContainsFunc(attrs, func(a slog.Attr) bool { return a.Key == "event" })
	message, entry := []string{r.Message}, map[string]string{"SYSLOG_IDENTIFIER": "launcherd"}
	for _, a := range attrs {
		value, isField := a.Value.Resolve().String(), slices.Contains(fields, a.Key)
		if isField {
			entry["LAUNCHERD_"+strings.ToUpper(a.Key)] = value
		}
		if !isField || !isEvent { // an event's message names what it is about
			message = append(message, fmt.Sprintf("%s=%s", a.Key, quoted(value)))
		}
	}
	return h.send(strings.Join(message, " "), priority(r.Level), entry)
}

func quoted(value string) string {
	if q := strconv.Quote(value); value == "" || strings.Contains(value, " ") || len(q) > len(value)+2 {
		return q
	}
	return value
}

func priority(level slog.Level) journal.Priority {
	switch {
	case level >= slog.LevelError:
		return journal.PriErr
	case level >= slog.LevelWarn:
		return journal.PriWarning
	}
	return journal.PriInfo
}
