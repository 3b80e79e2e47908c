package e2e

import (
	"net/http"
	"os"
	"strings"
	"syscall"
	"testing"

	"launcherd/internal/api"
	"launcherd/internal/expect"
	"launcherd/internal/trend"
)

func TestAWatchWaitsForTheDaemonAndOutlivesIt(t *testing.T) {
	t.Parallel()
	n := newNode(t, modelWith("m"))
	watch := func(file string, flags ...string) (stop func()) {
		out, err := os.Create(n.path(file))
		expect.OK(t, err)
		defer out.Close()
		cmd := n.command(append([]string{"status", "--watch"}, flags...)...)
		cmd.Stdout, cmd.Stderr = out, out
		expect.OK(t, cmd.Start())
		t.Cleanup(func() { _ = cmd.Process.Kill() })
		return func() {
			expect.OK(t, cmd.Process.Signal(syscall.SIGINT))
			expect.OK(t, cmd.Wait())
		}
	}
	told := func(part string, times int) {
		t.Helper()
		n.await("the watch has told: "+part, func() bool { return strings.Count(n.read("lines"), part) >= times })
	}
	stopLines, stopJSON := watch("lines"), watch("json", "--json")
	told("launcherd is not running", 1)
	n.start()
	n.awaitReady()
	n.await("a rate is shown", func() bool {
		answered(t, n.complete("m", "hello"), http.StatusOK)
		return strings.Contains(n.read("json"), `"admitted":`)
	})
	told("m is ready: ", 1)
	expect.OK(t, n.signal(syscall.SIGTERM))
	told("launcherd is not running", 2)
	n.start()
	told("m/0 has stopped", 1)
	stopLines()
	stopJSON()

	expect.Lacks(t, n.read("lines"), "\x1b")
	expect.Equal(t, "times that the stop is told of", strings.Count(n.read("lines"), "m/0 has stopped"), 1)
	for line := range strings.Lines(n.read("json")) {
		g := decode[struct {
			Error  string
			Models []api.Model
			Load   map[string]trend.Point
		}](t, line)
		if g.Error != "" && (g.Models != nil || g.Load != nil) {
			t.Errorf("an outage has old figures: %s", line)
		}
	}
}
