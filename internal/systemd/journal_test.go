package systemd

import (
	"log/slog"
	"testing"

	"github.com/coreos/go-systemd/v22/journal"
	"github.com/google/go-cmp/cmp"
)

func TestEntriesHaveFieldsAndPrioritiesAndHideNothingFromAPlainReader(t *testing.T) {
	type entry struct {
		Message  string
		Priority journal.Priority
		Fields   map[string]string
	}
	var got []entry
	log := slog.New(journalHandler{send: func(message string, p journal.Priority, fields map[string]string) error {
		delete(fields, "SYSLOG_IDENTIFIER")
		got = append(got, entry{message, p, fields})
		return nil
	}})
	log.Debug("unseen")
	log.Warn("m/0 crashed", "event", "crashed", "model", "m", "worker", "m/0", "engine", "out of memory")
	log.With("plugin", "sticky").Info("plugin output", "line", "a\nPRIORITY=0")
	log.Error("failed", "count", 3)

	want := []entry{
		{`m/0 crashed engine="out of memory"`, journal.PriWarning, map[string]string{"LAUNCHERD_EVENT": "crashed", "LAUNCHERD_MODEL": "m", "LAUNCHERD_WORKER": "m/0"}},
		{`plugin output plugin=sticky line="a\nPRIORITY=0"`, journal.PriInfo, map[string]string{"LAUNCHERD_PLUGIN": "sticky"}},
		{"failed count=3", journal.PriErr, map[string]string{}},
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("entries (-want +got):\n%s", diff)
	}
}
