package cli

import (
	"cmp"
	"fmt"
	"io"
	"math"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/dustin/go-humanize"

	"launcherd/internal/api"
	"launcherd/internal/fleet"
	"launcherd/internal/trend"
)

// redraw returns what writes lines over the last ones. Nothing is cleared first, so nothing flickers,
// and each frame leaves the terminal's modes as they were, so that there is none to restore.
func redraw(lines []string, height int, first bool) string {
	const (
		begin = "\x1b[?25l\x1b[?7l\x1b[H" // hide the cursor, stop wrapping, go to the top
		end   = "\x1b[J\x1b[?7h\x1b[?25h"
	)
	frame := begin + strings.Join(lines, "\x1b[K\r\n") + "\x1b[K\r\n" + end
	if first { // what was on the screen goes into the scrollback
		return strings.Repeat("\n", height-1) + frame
	}
	return frame
}

// screenOf lays a glance out in fewer lines than height, each shorter than width. Events take the room that is left.
func screenOf(g glance, width, height int) []string {
	const leastEvents = 4
	width, height = max(width-1, 20), max(height-1, 2)
	var top, tables, notes, story strings.Builder
	if g.Error != "" {
		fmt.Fprintf(&top, "%s  %s\nWaiting for it. Ctrl-C stops.\n", g.Time.Format(time.TimeOnly), g.Error)
	} else {
		printHeading(&top, *g.Status)
		printLoad(&tables, g, width)
		printWorkerLoad(&tables, g)
		printNotes(&notes, *g.Status, g.Time)
	}
	for _, e := range slices.Backward(g.recent) {
		fmt.Fprintf(&story, "%s  %s\n", eventTime(e.Time, g.Time), strings.Join(strings.Fields(e.Message), " "))
	}
	lines := slices.Concat(fit(top.String(), width, true), fit(tables.String(), width, false), fit(notes.String(), width, true))
	var events []string
	if story.Len() > 0 {
		events = fit("\nRECENT EVENTS\n"+story.String(), width, true)
	}
	if room := height - min(len(events), 2+leastEvents, height/3); len(lines) > room {
		lines = append(lines[:room-1], fmt.Sprintf("… and %d more lines", len(lines)-room+1))
	}
	lines = append(lines, events...)
	return lines[:min(len(lines), height)]
}

func eventTime(at, now time.Time) string {
	if now.Sub(at) >= 12*time.Hour {
		return at.Local().Format(time.DateTime)
	}
	return at.Local().Format(time.TimeOnly)
}

// fit splits text into lines no longer than width, by wrapping or else cutting them. None can steer the terminal.
func fit(text string, width int, wrap bool) (lines []string) {
	const indent = "    "
	for line := range strings.Lines(text) {
		rest := slices.DeleteFunc([]rune(strings.TrimRight(line, " \n")), unicode.IsControl)
		for wrap && len(rest) > width {
			cut := width
			for cut > width/2 && rest[cut] != ' ' {
				cut--
			}
			if rest[cut] != ' ' {
				cut = width
			}
			lines = append(lines, string(rest[:cut]))
			rest = []rune(indent + strings.TrimLeft(string(rest[cut:]), " "))
		}
		lines = append(lines, string(rest[:min(len(rest), width)]))
	}
	return lines
}

// printLoad gives each model a row of figures, and under four of them their course, at a second to a column.
func printLoad(w io.Writer, g glance, width int) {
	const (
		longestName = 24
		others      = len("  degraded  REQ/S") + 4*len("  ")
	)
	names := len("MODEL")
	for _, m := range g.Models {
		names = max(names, min(len([]rune(m.Name)), longestName))
	}
	span := min(max((width-names-others)/4, len("FIRST TOKEN")), 60)
	row := func(name, state, rate, inFlight, queued, tokens, firstToken string) {
		fmt.Fprintf(w, "%-*.*s  %-8s  %-5s  %-*s  %-*s  %-*s  %s\n", names, names, name, state, rate, span, inFlight, span, queued, span, tokens, firstToken)
	}
	var refusals []string
	for i, m := range g.Models {
		if i == 0 {
			fmt.Fprintln(w)
			row("MODEL", "STATE", "REQ/S", "IN FLIGHT", "QUEUED", "TOKENS/S", "FIRST TOKEN")
		}
		load, points := g.Load[m.Name], g.trends[m.Name]
		tokens, what := tokensOf(points)
		if load.Refused > 0 {
			refusals = append(refusals, fmt.Sprintf("%s refuses %s requests a second\n", m.Name, figure(load.Refused)))
		}
		row(m.Name, m.State, figure(load.Admitted), fmt.Sprintf("%d of %d", m.InFlight, m.Window), fmt.Sprint(m.Queued), tokenRate(load, tokens)+what, firstTokenOf(load))
		if points = lastOf(points, span); slices.ContainsFunc(points, func(p trend.Point) bool { return p.Window > 0 || p.Queued > 0 }) {
			row("", "", "",
				sparkline(points, span, func(p trend.Point) (float64, bool) { return float64(p.InFlight), true }),
				sparkline(points, span, func(p trend.Point) (float64, bool) { return float64(p.Queued), true }),
				sparkline(points, span, func(p trend.Point) (float64, bool) { return tokens(p), !p.Blind }),
				sparkline(points, span, func(p trend.Point) (float64, bool) { return p.FirstToken, p.Streams > 0 }))
		}
	}
	fmt.Fprint(w, strings.Join(refusals, ""))
}

// tokensOf chooses the generated tokens or, for a model that only reads, those of the prompts.
func tokensOf(points []trend.Point) (rate func(trend.Point) float64, what string) {
	if all := trend.Mean(points); all.Read > 0 && all.Generated == 0 {
		return func(p trend.Point) float64 { return p.Read }, " read"
	}
	return func(p trend.Point) float64 { return p.Generated }, ""
}

func tokenRate(p trend.Point, rate func(trend.Point) float64) string {
	if p.Blind {
		return "unknown"
	}
	return figure(rate(p))
}

func firstTokenOf(p trend.Point) string {
	switch {
	case p.Streams == 0:
		return "-"
	case p.FirstToken < 1:
		return figure(1000*p.FirstToken) + " ms"
	}
	return figure(p.FirstToken) + " s"
}

func figure(n float64) string {
	if n < 10 {
		return humanize.FtoaWithDigits(math.Round(10*n)/10, 1)
	}
	return fmt.Sprintf("%.0f", n)
}

// sparkline draws values from zero to their greatest, with the newest at the right. One that is not known is a gap.
func sparkline(points []trend.Point, width int, value func(trend.Point) (v float64, known bool)) string {
	bars := []rune("▁▂▃▄▅▆▇█")
	var top float64
	for _, p := range points {
		v, _ := value(p)
		top = max(top, v)
	}
	line := []rune(strings.Repeat(" ", width))
	for i, p := range points {
		if v, known := value(p); known {
			line[width-len(points)+i] = bars[int(math.Ceil(fleet.Ratio(v, top)*float64(len(bars)-1)))]
		}
	}
	return string(line)
}

func printWorkerLoad(w io.Writer, g glance) {
	workers := newTable(w, "WORKER", "STATE", "FOR", devicesHeader(*g.Status), "IN FLIGHT", "RESTARTS")
	for _, m := range g.Models {
		for _, worker := range m.Workers {
			workers.row(labelOf(worker), worker.State, age(worker.Since, g.Time), fleet.JoinIndexes(worker.Devices), worker.InFlight, worker.Restarts)
		}
	}
	workers.print()
}

// logOf returns the lines that a glance adds to a log. An outage is told of once.
func logOf(before, g glance) string {
	var lines strings.Builder
	now := g.Time.Format(time.DateTime)
	if g.Error != "" {
		if g.Error != before.Error {
			fmt.Fprintf(&lines, "%s  %s\n", now, g.Error)
		}
		return lines.String()
	}
	if before.Status == nil || before.Error != "" {
		printHeading(&lines, *g.Status)
	}
	for _, e := range g.Events {
		fmt.Fprintln(&lines, describeEvent(e))
	}
	for _, m := range g.Models {
		fmt.Fprintf(&lines, "%s  %s\n", now, describeLoad(m, g.Load[m.Name]))
	}
	return lines.String()
}

func describeLoad(m api.Model, p trend.Point) string {
	tokens, what := tokensOf([]trend.Point{p})
	return fmt.Sprintf("%s is %s: %d of %d in flight, %d queued, %s requests/s, %s refused/s, %s tokens/s%s, first token %s",
		m.Name, m.State, m.InFlight, m.Window, m.Queued, figure(p.Admitted), figure(p.Refused), tokenRate(p, tokens), cmp.Or(what, " generated"), firstTokenOf(p))
}
