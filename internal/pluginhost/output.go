package pluginhost

import (
	"bytes"
	"cmp"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"time"

	"launcherd/internal/fleet"
)

const (
	maxLine        = 2048 // in the log
	linesPerMinute = 600

	// maxHeld is how much of a line is read. It is far more than is shown, so
	// that a secret which begins in the part shown is seen whole.
	maxHeld = 64 << 10

	// minSecret is the length below which a value is left alone. A file of secrets
	// often holds a "1" or a "true" too, and hiding those would ruin the log.
	minSecret = 6
)

// An output is where a plugin's words pass, over all its restarts.
type output struct {
	log     *slog.Logger
	secrets *strings.Replacer
	longest int // of the secrets

	mu     sync.Mutex
	ration ration
}

func newOutput(log *slog.Logger, env fleet.Env) *output {
	var secrets []string
	for _, value := range env {
		for line := range strings.Lines(value.Text) { // output is cleaned a line at a time
			if line = strings.TrimSpace(line); value.Secret && len(line) >= minSecret {
				secrets = append(secrets, line)
			}
		}
	}
	// Longest first, so that one which begins another does not expose the rest.
	slices.SortFunc(secrets, func(a, b string) int { return cmp.Compare(len(b), len(a)) })
	o := &output{log: log}
	var pairs []string
	for _, secret := range secrets {
		pairs, o.longest = append(pairs, secret, fleet.Hidden), max(o.longest, len(secret))
	}
	o.secrets = strings.NewReplacer(pairs...)
	return o
}

// clean returns text without its secrets, cut to about limit bytes.
func (o *output) clean(text string, limit int) string {
	partial := len(text) >= maxHeld
	text = o.secrets.Replace(text)
	if partial { // it may end in the first half of a secret
		limit = min(limit, max(0, len(text)-o.longest))
	}
	if len(text) > limit {
		text = strings.ToValidUTF8(text[:limit], "") + "..."
	}
	return text
}

func (o *output) print(line string) {
	o.mu.Lock()
	defer o.mu.Unlock()
	switch n := o.ration.count(time.Now(), time.Minute); {
	case n <= linesPerMinute:
		o.log.Info("plugin output", "line", o.clean(line, maxLine))
	case n == linesPerMinute+1:
		o.log.Warn("dropping a plugin's output for the rest of this minute", "lines_per_minute", linesPerMinute)
	}
}

// A ration counts what happens in a period, which begins when the first thing does.
type ration struct {
	until time.Time
	used  int
}

func (r *ration) count(now time.Time, period time.Duration) int {
	if !now.Before(r.until) {
		*r = ration{until: now.Add(period)}
	}
	r.used++
	return r.used
}

// lines is a writer that passes on each line that is not blank, up to maxHeld bytes of it.
type lines struct {
	each func(string)
	held []byte
}

func (l *lines) Write(p []byte) (int, error) {
	for piece := range bytes.Lines(p) {
		text, whole := bytes.CutSuffix(piece, []byte("\n"))
		l.held = append(l.held, text[:min(len(text), maxHeld-len(l.held))]...)
		if whole {
			l.flush()
		}
	}
	return len(p), nil
}

func (l *lines) flush() {
	if len(bytes.TrimSpace(l.held)) > 0 {
		l.each(string(l.held))
	}
	l.held = l.held[:0]
}

// lastWords keeps the line most likely to say why a process ended: the last, or
// the head of a Go crash, which a long trace follows.
type lastWords struct {
	mu   sync.Mutex
	line string
}

func (w *lastWords) hear(line string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !strings.HasPrefix(w.line, "panic: ") && !strings.HasPrefix(w.line, "fatal error: ") {
		w.line = line
	}
}
