package launcher

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"

	"launcherd/internal/fleet"
	"launcherd/launcher/internal/record"
)

// Log reads part of a worker's log. It reads the records, so it also finds workers that are gone.
func (l *Launcher) Log(q fleet.LogQuery) (fleet.Log, error) {
	log := fleet.Log{Attempts: l.host.Records.Attempts(q.Worker)}
	if len(log.Attempts) == 0 {
		return log, nil
	}
	log.Attempt = cmp.Or(q.Attempt, slices.Max(log.Attempts))
	if !slices.Contains(log.Attempts, log.Attempt) {
		return log, fmt.Errorf("%s has no attempt %d; those from %d to %d are kept", q.Worker, q.Attempt, log.Attempts[0], slices.Max(log.Attempts))
	}
	r := l.host.Records.Record(fleet.Attempt{Worker: q.Worker, Number: log.Attempt})
	log.Path = r.LogPath()
	var err error
	if q.Lines == 0 {
		log.Text, log.Next, err = r.Follow(q.From)
		return log, err
	}
	// Enough for lines of any usual length, without reading 32 MiB for the last ten.
	log.Text, log.Next, err = r.Tail(min(int64(min(q.Lines, record.LogLimit))*16<<10, 2*record.LogLimit))
	log.Text = lastLines(log.Text, q.Lines)
	return log, err
}

func lastLines(text []byte, n uint) []byte {
	start := len(bytes.TrimSuffix(text, []byte("\n")))
	for ; n > 0 && start >= 0; n-- {
		start = bytes.LastIndexByte(text[:start], '\n')
	}
	return text[start+1:]
}
