package events

import (
	"log/slog"
	"os"
	"path/filepath"
	"testing"

	"launcherd/internal/fleet"
)

var quiet = slog.New(slog.DiscardHandler)

func TestTheLatestEventsOutlastARestart(t *testing.T) {
	path := filepath.Join(t.TempDir(), "events.json")
	log := Open(path, quiet)
	for range Kept + 5 {
		log.Record(fleet.Event{Kind: "old"})
	}
	log.Close()

	log = Open(path, quiet)
	defer log.Close()
	log.Record(fleet.Event{Kind: "new"})
	if all := log.After(0); len(all) != Kept || all[0].Seq != 7 {
		t.Errorf("%d events, from number %d", len(all), all[0].Seq)
	}
	if last := log.After(Kept + 5); len(last) != 1 || last[0].Kind != "new" {
		t.Errorf("got %+v", last)
	}
}

func TestListedRequestsAreBoundedButAlwaysCounted(t *testing.T) {
	log := Open(filepath.Join(t.TempDir(), "events.json"), quiet)
	defer log.Close()
	for range 10 {
		log.Record(fleet.Event{Requests: make([]fleet.Request, 5000)})
	}
	all := log.After(0)
	if first, last := all[0], all[9]; first.InFlight != 5000 || len(first.Requests) != 0 || len(last.Requests) != requestsPerEvent {
		t.Errorf("the first lists %d of %d, the last %d", len(first.Requests), first.InFlight, len(last.Requests))
	}
}

func TestVersionOneOpensWholeAndADamagedLogIsBegunAnew(t *testing.T) {
	for text, want := range map[string]int{
		`{"version":1,"data":[{"seq":4,"time":"2026-01-01T12:00:00Z","kind":"crashed","message":"m/0 crashed","requests":[{"id":"a"}]}]}`: 1,
		`{"version":1,"data":[{"se`: 0,
	} {
		path := filepath.Join(t.TempDir(), "events.json")
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		log := Open(path, quiet)
		if got := log.After(3); len(got) != want || want == 1 && (got[0].Kind != "crashed" || got[0].Requests[0].ID != "a") {
			t.Errorf("%s gave %+v", text, got)
		}
		log.Close()
	}
}
