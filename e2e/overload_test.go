package e2e

import (
	"fmt"
	"net/http"
	"os"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/prometheus/procfs"
	"github.com/tidwall/gjson"

	"launcherd/internal/expect"
)

// flood has clients send every row once, coming back after a 429 when they are
// told to. It returns how many 429s there were, and fails on any other trouble.
func flood(t testing.TB, endpoint string, rows, clients int, request func(row int) string) int64 {
	var (
		next, refusals atomic.Int64
		running        sync.WaitGroup
	)
	for range clients {
		running.Go(func() {
			for row := int(next.Add(1)); row <= rows && !t.Failed(); row = int(next.Add(1)) {
				r := fetch(endpoint, "/v1/completions", request(row))
				for ; r.status == http.StatusTooManyRequests; r = fetch(endpoint, "/v1/completions", request(row)) {
					refusals.Add(1)
					seconds, err := strconv.Atoi(r.header.Get("Retry-After"))
					if err != nil {
						t.Error("a 429 without Retry-After")
						return
					}
					time.Sleep(time.Duration(seconds) * time.Second) // the client's part, not a wait for a condition
				}
				if r.err != nil || r.status != http.StatusOK || gjson.Get(r.body, "usage.completion_tokens").Int() == 0 {
					t.Errorf("row %d: %d %.300s %v", row, r.status, r.body, r.err)
				}
			}
		})
	}
	running.Wait()
	return refusals.Load()
}

func TestTheCuratorOverloadRunCompletesWhole(t *testing.T) {
	t.Parallel()
	for name, queue := range map[string]int{"with a queue": 10000, "with none": 0} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			n := serve(t, fmt.Sprintf(`
				[models.m]
				model = "org/m"
				args = "--max-num-seqs 16"
				env = { ENGINESIM_PROFILE = "small", ENGINESIM_SPEED = 20 }
				queue.max_requests = %d`, queue))
			refusals := flood(t, n.endpoint(), 2048, 64, func(row int) string {
				return fmt.Sprintf(`{"prompt":"row %d","max_tokens":%d}`, row, 30+row%60)
			})

			rows := map[string]int{}
			for _, r := range n.received(n.worker("m/0").PID) {
				rows[r.Body]++
			}
			expect.Equal(t, "distinct rows", len(rows), 2048)
			expect.Equal(t, "requests to the engine", n.receivedInAll(), 2048)
			expect.Equal(t, "there were 429s", refusals > 0, queue == 0)
			n.await("nothing is in flight", func() bool { return n.model("m").InFlight == 0 })
			if m := n.model("m"); m.Window < 16 {
				t.Errorf("the window ended at %d", m.Window)
			}
			t.Logf("simulated: %d refusals, and a window that ended at %d", refusals, n.model("m").Window)
		})
	}
}

// BenchmarkIdleDaemon measures a daemon with eight idle workers, and one of its
// shims, for ten seconds in each iteration.
func BenchmarkIdleDaemon(b *testing.B) {
	n := serve(b, "[models.m]\nmodel = 'org/m'\nreplicas = 8")
	stat := func(pid int) procfs.ProcStat {
		p, err := procfs.NewProc(pid)
		expect.OK(b, err)
		stat, err := p.Stat()
		expect.OK(b, err)
		return stat
	}
	before := stat(n.daemon.Process.Pid)
	for b.Loop() {
		time.Sleep(10 * time.Second)
	}
	after := stat(n.daemon.Process.Pid)
	b.ReportMetric(100*(after.CPUTime()-before.CPUTime())/b.Elapsed().Seconds(), "%core")
	b.ReportMetric(float64(after.ResidentMemory())/1e6, "MB")

	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/statm", parentOf(b, n.worker("m/0").PID)))
	expect.OK(b, err)
	var size, resident, shared int
	_, err = fmt.Sscan(string(status), &size, &resident, &shared)
	expect.OK(b, err)
	b.ReportMetric(float64((resident-shared)*os.Getpagesize())/1e6, "MB/shim")
}
