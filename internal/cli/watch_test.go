package cli

import (
	"fmt"
	"strings"
	"testing"
	"time"
	"unicode"

	"launcherd/internal/api"
	"launcherd/internal/events"
	"launcherd/internal/fleet"
	"launcherd/internal/trend"
)

func TestASparklineRunsFromZeroAndLeavesGaps(t *testing.T) {
	points := []trend.Point{{}, {Generated: 1}, {Blind: true}, {Generated: 350}, {Generated: 700}}
	got := sparkline(points, 7, func(p trend.Point) (float64, bool) { return p.Generated, !p.Blind })
	if want := "  ▁▂ ▅█"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestTheWatchFitsAnyScreenAndKeepsTheLatestEvent(t *testing.T) {
	now := time.Now()
	g := glance{Time: now, Status: new(api.Status), trends: map[string][]trend.Point{}}
	for i := range 12 {
		name := fmt.Sprint(strings.Repeat("é", 5*i), i)
		g.Models = append(g.Models, api.Model{Name: name, State: "degraded", Workers: []api.Worker{
			{ID: name + "/0", State: fleet.Failed, Error: strings.Repeat("a long reason ", 20), ErrorLine: "\x1b[2J\a" + strings.Repeat("x", 300)},
		}})
		for range 180 {
			g.trends[name] = append(g.trends[name], trend.Point{Window: 8, InFlight: i})
		}
		g.recent = append(g.recent, events.Entry{Event: fleet.Event{Time: now, Message: fmt.Sprint("event\n", i)}})
	}
	for _, size := range [][2]int{{21, 3}, {40, 12}, {80, 24}, {300, 200}} {
		width, height := size[0], size[1]
		lines := screenOf(g, width, height)
		if len(lines) >= height || height > 3 && !strings.Contains(strings.Join(lines, "\n"), "event 11") {
			t.Errorf("on %v:\n%s", size, strings.Join(lines, "\n"))
		}
		for _, line := range lines {
			if len([]rune(line)) >= width || strings.ContainsFunc(line, unicode.IsControl) {
				t.Errorf("on %v: %q", size, line)
			}
		}
	}
}
