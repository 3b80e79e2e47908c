package batch

import (
	"context"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tidwall/gjson"

	"launcherd/internal/api"
	"launcherd/internal/expect"
)

// inVirtualTime runs a test on a job of so many numbered rows.
func inVirtualTime(t *testing.T, count int, test func(*testing.T, Job, *gateway)) {
	j := newJob(t, numbered(count))
	synctest.Test(t, func(t *testing.T) { test(t, j, newGateway()) })
}

func takeASecond(context.Context, string, int) *http.Response {
	time.Sleep(time.Second)
	return nil
}

func TestFailedRowsAreListedWithTheirLinesAndRetriedByTheNextRun(t *testing.T) {
	inVirtualTime(t, 6, func(t *testing.T, j Job, g *gateway) {
		g.fault = func(_ context.Context, prompt string, try int) *http.Response {
			switch {
			case prompt == "1":
				return refuse(http.StatusBadRequest, "too_long")
			case prompt == "2", prompt == "3" && try < maxTries:
				return respond(http.StatusBadGateway, "<html>")
			case prompt == "4" && try < 50:
				return refuse(http.StatusTooManyRequests, "queue_full")
			case prompt == "5":
				return respond(http.StatusOK, "{}")
			}
			return nil
		}
		s := g.finish(t, j)
		expect.Equal(t, "tries", g.tries, map[string]int{"0": 1, "1": 1, "2": 4, "3": 4, "4": 50, "5": 1})
		expect.Equal(t, "failed", s.Failed, 3)
		expect.Equal(t, "complete", s.Complete || exists("out.done"), false)
		var listed []string
		for _, line := range sortedLines(read(s.ErrorFile)) {
			listed = append(listed, gjson.Get(line, "[file,line,error.code,input.text]").Raw)
		}
		expect.Equal(t, "the error file", listed, []string{`["in",2,"too_long","1"]`, `["in",3,"http_502","2"]`, `["in",6,"no_answer","5"]`})

		again := newGateway()
		expect.Equal(t, "complete", again.finish(t, j).Complete, true)
		expect.Equal(t, "the rows retried", again.tries, map[string]int{"1": 1, "2": 1, "5": 1})
		expect.Equal(t, "the output", sortedLines(read("out")), answered(6))
		expect.Equal(t, "an error file is left", exists("out.errors"), false)
	})
}

func TestAnOutputThatIsCompleteDespiteFailuresStaysAsItIs(t *testing.T) {
	inVirtualTime(t, 2, func(t *testing.T, j Job, g *gateway) {
		g.fault = func(_ context.Context, prompt string, _ int) *http.Response {
			if prompt == "0" {
				return nil
			}
			return refuse(http.StatusBadRequest, "too_long")
		}
		j.MaxFailed = 1
		for range 2 {
			s := g.finish(t, j)
			expect.Equal(t, "complete with a failure", s.Complete && s.Failed == 1 && exists("out.errors"), true)
		}
		expect.Equal(t, "requests", g.requests(), 2)

		j.MaxFailed = 0
		expect.Equal(t, "complete with none allowed", g.finish(t, j).Complete || exists("out.done"), false)
	})
}

func TestOnlyTheRowThatCrashesWorkersFails(t *testing.T) {
	inVirtualTime(t, 200, func(t *testing.T, j Job, g *gateway) {
		var crashes atomic.Int64
		g.fault = func(_ context.Context, prompt string, _ int) *http.Response {
			before := crashes.Load()
			if time.Sleep(time.Second); prompt == "77" {
				crashes.Add(1)
			}
			if time.Sleep(time.Second); crashes.Load() > before {
				return refuse(http.StatusBadGateway, "worker_failed")
			}
			return nil
		}
		s := g.finish(t, j)
		expect.Equal(t, "answered, failed and crashes", []int{s.Answered, s.Failed, int(crashes.Load())}, []int{199, 1, 3})
		expect.Equal(t, "the failure", s.FirstError, "in:78: because of worker_failed")
	})
}

func TestARunInWhichEveryRowFailsStopsEarly(t *testing.T) {
	for status, want := range map[int]string{400: "every row fails", 500: "every row fails", 401: "OPENAI_API_KEY"} {
		inVirtualTime(t, 2000, func(t *testing.T, j Job, g *gateway) {
			g.fault = func(context.Context, string, int) *http.Response {
				time.Sleep(time.Second)
				return refuse(status, "no")
			}
			_, err := g.run(t.Context(), j)
			failsWith(t, err, want)
			expect.Equal(t, "most rows were spared", len(g.tries) < 500, true)
		})
	}
}

func TestAStretchOfBadRowsDoesNotStopARun(t *testing.T) {
	inVirtualTime(t, 400, func(t *testing.T, j Job, g *gateway) {
		g.fault = func(ctx context.Context, prompt string, try int) *http.Response {
			if prompt == "0" {
				return takeASecond(ctx, prompt, try)
			}
			return refuse(http.StatusBadRequest, "too_long")
		}
		for range 2 { // and the second begins with nothing but those
			expect.Equal(t, "failed", g.finish(t, j).Failed, 399)
		}
	})
}

func TestOutstandingRowsFollowTheWindow(t *testing.T) {
	inVirtualTime(t, 1000, func(t *testing.T, j Job, g *gateway) {
		g.fault = takeASecond
		time.AfterFunc(3*time.Second, func() {
			g.change(func(m *api.Model) {
				expect.Equal(t, "outstanding in a window of 32", g.peak, 48)
				m.Window = 200
			})
		})
		g.finish(t, j)
		expect.Equal(t, "outstanding in a window of 200", g.peak, 258)
	})
}

func TestARunEndsWhenItsModelIsGoneOrIsAnother(t *testing.T) {
	for want, change := range map[string]func(*api.Model){
		"gave up after waiting for 2m0s: m has been stopped": func(m *api.Model) { m.State = "stopped" },
		"no longer has the model m":                          func(m *api.Model) { m.Name = "n" },
		"changed from org/m to org/n":                        func(m *api.Model) { m.Source = "org/n" },
		"m does not start: no memory": func(m *api.Model) {
			m.State, m.Workers = "failed", []api.Worker{{FailedStarts: maxFailedStart, Error: "no memory"}}
		},
	} {
		inVirtualTime(t, 3, func(t *testing.T, j Job, g *gateway) {
			g.fault = func(context.Context, string, int) *http.Response {
				return refuse(http.StatusServiceUnavailable, "no_worker")
			}
			time.AfterFunc(time.Minute, func() { g.change(change) })
			s, err := g.run(t.Context(), j)
			failsWith(t, err, want)
			expect.Equal(t, "failed and remaining", []int{s.Failed, s.Remaining}, []int{0, 3})
		})
	}
}

func TestAnInputThatChangesUnderARunLeavesItIncomplete(t *testing.T) {
	j, g := newJob(t, numbered(3)), newGateway()
	r, err := g.open(t.Context(), j)
	expect.OK(t, err)
	expect.OK(t, os.WriteFile("in", []byte(strings.Replace(numbered(3), `"2"`, `"two"`, 1)), 0o600))
	err = r.Send(t.Context(), Service{Status: g.status, transport: g}, func(Progress) {})
	failsWith(t, err, "the input has changed")
	s, err := r.Close(false)
	expect.OK(t, err)
	expect.Equal(t, "complete", s.Complete, false)
}

func TestTheRateLeavesOutEarlierRunsAndTheModelsStart(t *testing.T) {
	inVirtualTime(t, 1000, func(t *testing.T, j Job, g *gateway) {
		j.Limit = 40
		g.finish(t, j)
		j.Limit, g.model.State = 0, "starting"
		ready := time.Now().Add(time.Minute)
		time.AfterFunc(time.Minute, func() { g.change(func(m *api.Model) { m.State = "ready" }) })
		g.fault = func(ctx context.Context, prompt string, try int) *http.Response {
			time.Sleep(time.Until(ready))
			return takeASecond(ctx, prompt, try)
		}
		r, err := g.open(t.Context(), j)
		expect.OK(t, err)
		defer r.Close(false)
		var shown []Progress
		expect.OK(t, r.Send(t.Context(), Service{Status: g.status, transport: g}, func(p Progress) { shown = append(shown, p) }))

		expect.Equal(t, "at first", shown[0], Progress{Done: 40, Total: 1000, Waiting: "m is starting"})
		half := shown[slices.IndexFunc(shown, func(p Progress) bool { return p.Done == 520 })]
		if left, _ := half.Left(); left != 10*time.Second {
			t.Errorf("with 480 rows to go at 48 a second, got %+v and %v left", half, left)
		}
	})
}
