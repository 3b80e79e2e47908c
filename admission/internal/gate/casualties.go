package gate

import (
	"time"

	"launcherd/internal/fleet"
)

const (
	casualtyLife  = time.Minute
	maxCasualties = 8192
)

// casualties are the latest requests to have ended Broken, oldest first. A
// crash is reported only after its requests have been released, so they are
// remembered here.
type casualties []casualty

type casualty struct {
	at      time.Time
	attempt fleet.Attempt
	request fleet.Request
}

func (cs *casualties) add(now time.Time, a fleet.Attempt, r fleet.Request) {
	kept := *cs
	for len(kept) >= maxCasualties || len(kept) > 0 && !kept[0].recent(now) {
		kept = kept[1:]
	}
	kept = append(kept, casualty{now, a, r})
	*cs = kept
}

func (cs *casualties) on(now time.Time, a fleet.Attempt) []fleet.Request {
	var requests []fleet.Request
	for _, c := range *cs {
		if c.attempt == a && c.recent(now) {
			requests = append(requests, c.request)
		}
	}
	return requests
}

func (c casualty) recent(now time.Time) bool { return now.Sub(c.at) <= casualtyLife }
