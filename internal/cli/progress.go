package cli

import (
	"context"
	"fmt"
	"io"
	"os"
	"sync"
	"time"

	"golang.org/x/term"
)

// How often progress is shown: redrawn on a terminal, and in a log, where a
// text that keeps changing is thinned out and one that does not is repeated.
const (
	redrawEvery = 100 * time.Millisecond
	linesApart  = time.Second
	repeatEvery = 30 * time.Second
)

// A progress shows what a long wait is waiting for, and for how long it has.
type progress struct {
	out   *os.File
	live  bool
	began time.Time
	stop  func()

	mu          sync.Mutex
	text, shown string
	shownAt     time.Time
}

func (a *app) progress() *progress {
	p := &progress{out: a.log, live: isTerminal(a.log), began: time.Now()}
	ctx, cancel := context.WithCancel(context.Background())
	var ticking sync.WaitGroup
	ticking.Go(func() {
		for pause(ctx, redrawEvery) == nil {
			p.update(func() {})
		}
	})
	p.stop = func() { cancel(); ticking.Wait() }
	return p
}

// Set says what is being waited for now.
func (p *progress) Set(text string) { p.update(func() { p.text = text }) }

// Println prints a line that stays, above the progress.
func (p *progress) Println(line string) {
	p.update(func() {
		p.erase()
		fmt.Fprintln(p.out, line)
	})
}

// Done takes the progress away. It may be called more than once.
func (p *progress) Done() {
	p.stop()
	p.update(func() {
		p.erase()
		p.text = ""
	})
}

func (p *progress) update(change func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if change(); p.text == "" {
		return
	}
	line := fmt.Sprintf("[%s] %s", time.Since(p.began).Truncate(time.Second), p.text)
	switch since := time.Since(p.shownAt); {
	case p.live:
		if width, _, err := term.GetSize(int(p.out.Fd())); err == nil && width > 1 {
			line = fmt.Sprintf("%.*s", width-1, line) // a line that wraps cannot be redrawn
		}
		_, _ = io.WriteString(p.out, "\r"+line+"\x1b[K")
	case p.text != p.shown && since >= linesApart, since >= repeatEvery:
		fmt.Fprintln(p.out, line)
		p.shown, p.shownAt = p.text, time.Now()
	}
}

func (p *progress) erase() {
	if p.live && p.text != "" {
		_, _ = io.WriteString(p.out, "\r\x1b[K")
	}
}

func isTerminal(f *os.File) bool { return term.IsTerminal(int(f.Fd())) }

// pollEvery is how often a command that waits or follows asks the daemon.
const pollEvery = 100 * time.Millisecond

// pause waits for d, or returns the reason why ctx ended.
func pause(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
