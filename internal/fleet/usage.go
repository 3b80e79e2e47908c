package fleet

import (
	"cmp"
	"maps"
	"slices"
	"time"
)

// Usage is admission's word on one model.
type Usage struct {
	Window      int // sequences that may be in flight
	InFlight    int // requests
	Queued      int
	QueuedBytes int64
	Signal      Signal
	Workers     map[Attempt]int // requests in flight, also on workers that have left the routes
	LastUsed    time.Time       // when a request last arrived, or ended on a worker; zero if none has

	Bands   []Band // those with requests or lately active, highest first
	Reserve int    // the lowest band is held back from this many sequences in flight; zero while one band is alone
}

// A Band is the requests of one priority.
type Band struct {
	Priority int `json:"priority"`
	InFlight int `json:"in_flight"`
	Queued   int `json:"queued"`
}

// Plus returns the usage of a model whose two pools have u and other.
func (u Usage) Plus(other Usage) Usage {
	if other.Window > 0 && (u.Window == 0 || u.Signal == SignalFresh) { // the worse of those that serve
		u.Signal = other.Signal
	}
	if other.LastUsed.After(u.LastUsed) {
		u.LastUsed = other.LastUsed
	}
	u.Window += other.Window
	u.InFlight += other.InFlight
	u.Queued += other.Queued
	u.QueuedBytes += other.QueuedBytes
	u.Reserve += other.Reserve

	workers := make(map[Attempt]int, len(u.Workers)+len(other.Workers))
	maps.Copy(workers, u.Workers)
	maps.Copy(workers, other.Workers)
	u.Workers, u.Bands = workers, mergeBands(slices.Concat(u.Bands, other.Bands))
	return u
}

func mergeBands(bands []Band) (merged []Band) {
	slices.SortFunc(bands, func(a, b Band) int { return cmp.Compare(b.Priority, a.Priority) })
	for _, b := range bands {
		if last := len(merged) - 1; last >= 0 && merged[last].Priority == b.Priority {
			merged[last].InFlight += b.InFlight
			merged[last].Queued += b.Queued
		} else {
			merged = append(merged, b)
		}
	}
	return merged
}
