package cli

import (
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"launcherd/internal/batch"
)

const barWidth = 20

// showBatch draws a bar on a terminal. A log, which may go on for days, gets a
// line after a second, and then at ever longer intervals up to repeatEvery.
func showBatch(p *progress) func(batch.Progress) {
	last, gap := time.Now(), linesApart
	return func(now batch.Progress) {
		if p.live {
			filled := barWidth * now.Done / now.Total
			p.Set(strings.Repeat("█", filled) + strings.Repeat("░", barWidth-filled) + " " + describeProgress(now))
		} else if time.Since(last) >= gap {
			p.Println(fmt.Sprintf("[%s] %s", time.Since(p.began).Truncate(time.Second), describeProgress(now)))
			last, gap = time.Now(), min(2*gap, repeatEvery)
		}
	}
}

func describeProgress(p batch.Progress) string {
	text := fmt.Sprintf("%d%% %s/%s", 100*p.Done/p.Total, comma(p.Done), comma(p.Total))
	if left, known := p.Left(); p.Waiting != "" {
		text += ", " + p.Waiting
	} else if known {
		text += fmt.Sprintf(", %.1f rows/s, %s left", p.PerSecond, left)
	}
	if p.Failed > 0 {
		text += fmt.Sprintf(", %s failed", comma(p.Failed))
	}
	return text
}

func printSummary(w io.Writer, s batch.Summary) {
	fmt.Fprintf(w, "%s has %s of %s rows", s.Output, comma(s.Answered), comma(s.Rows))
	if s.Resumed > 0 {
		fmt.Fprintf(w, ", %s of them from before", comma(s.Resumed))
	}
	if s.Complete {
		fmt.Fprint(w, ", and is complete")
	}
	fmt.Fprintln(w, ".")
	if s.Answered > s.Resumed {
		fmt.Fprintf(w, "This run took %s, for %s tokens in and %s out.\n",
			time.Duration(s.Seconds*float64(time.Second)).Round(100*time.Millisecond), humanize.Comma(s.PromptTokens), humanize.Comma(s.CompletionTokens))
	}
	if s.Cut > 0 {
		fmt.Fprintf(w, "Cut at the length limit: %s, listed in %s.\n", comma(s.Cut), s.CutFile)
	}
	if s.Failed > 0 {
		fmt.Fprintf(w, "Failed: %s, listed in %s.\n", comma(s.Failed), s.ErrorFile)
	}
	if s.FirstError != "" {
		fmt.Fprintf(w, "  %s\n", s.FirstError)
	}
	switch {
	case s.Remaining > 0:
		fmt.Fprintf(w, "Not done: %s. Run it again, with no --limit or --overwrite, to go on.\n", comma(s.Remaining))
	case s.Failed > 0 && !s.Complete:
		fmt.Fprintf(w, "Run it again to retry them, and add --max-failed %d to do without those that still fail.\n", s.Failed)
	}
}

func comma(n int) string { return humanize.Comma(int64(n)) }
