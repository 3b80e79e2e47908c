package gateway_test

import (
	"bufio"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"os/exec"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"launcherd/internal/expect"
	"launcherd/internal/fleet"
)

const farEndsVariable = "GATEWAY_TEST_FAR_ENDS" // the gateway's address and the number of streams

// The far ends of many streams are this program run again, with memory and
// descriptors of their own. They pass a round of events for each byte of input.
func init() {
	var front string
	var n int
	if _, err := fmt.Sscan(os.Getenv(farEndsVariable), &front, &n); err != nil {
		return
	}
	engine, err := net.FileListener(os.NewFile(3, "engine"))
	if err != nil {
		log.Fatal(err)
	}
	f, err := openStreams(front, engine, n, token)
	for ; err == nil; err = f.pass() {
		fmt.Print(".")
		if _, err := os.Stdin.Read(make([]byte, 1)); err != nil {
			os.Exit(0)
		}
	}
	log.Fatal(err)
}

// holdStreams opens n streams from another process, and returns a function that passes an event on each.
func (r *rig) holdStreams(n int) (pass func()) {
	engine := r.socket()
	routes := routesTo(&worker{address: addressOf(engine)})
	routes.Serving[0].Slots = n
	r.limits.MaxConcurrency = n
	gate := r.add(fleet.Model{Name: "m"}, routes)

	file, err := engine.File()
	expect.OK(r.t, err)
	defer file.Close()
	cmd := exec.Command(os.Args[0])
	cmd.Env = append(os.Environ(), fmt.Sprint(farEndsVariable, "=", r.address.Addr, " ", n))
	cmd.ExtraFiles, cmd.Stderr = []*os.File{file}, os.Stderr
	in, err := cmd.StdinPipe()
	expect.OK(r.t, err)
	out, err := cmd.StdoutPipe()
	expect.OK(r.t, err)
	expect.OK(r.t, cmd.Start())
	r.t.Cleanup(func() {
		in.Close()
		expect.OK(r.t, cmd.Wait())
		equal(r.t, "all streams end", eventually(func() bool { return gate.Usage().InFlight == 0 }), true)
	})
	await := func() {
		_, err := out.Read(make([]byte, 1))
		expect.OK(r.t, err)
	}
	await()
	return func() { send(in, "."); await() }
}

func BenchmarkScaleOpenStreams(b *testing.B) {
	var files syscall.Rlimit
	expect.OK(b, syscall.Getrlimit(syscall.RLIMIT_NOFILE, &files))
	for _, n := range []int{800, 8000, 24_000} {
		if uint64(2*n+100) > files.Cur {
			break
		}
		b.Run(strconv.Itoa(n), func(b *testing.B) {
			r := onSockets(b).asDaemon()
			before := heapAndStacks()
			pass := r.holdStreams(n)
			held, start := heapAndStacks()-before, cpuTime(b)
			for b.Loop() {
				pass()
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(float64(cpuTime(b)-start)/float64(b.N*n), "CPU-ns/event")
			b.ReportMetric(float64(held)/float64(n), "B/stream")
		})
	}
}

func heapAndStacks() int64 {
	runtime.GC()
	runtime.GC() // which empties the pools
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc + stats.StackInuse)
}

func cpuTime(t testing.TB) time.Duration {
	var usage syscall.Rusage
	expect.OK(t, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// sink returns a worker that keeps nothing of what it is asked.
func (r *rig) sink() *worker {
	return &worker{address: r.listen("unix", &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		_, _ = io.WriteString(w, "{}")
	})})}
}

// repeater returns a function that sends a request on one connection, without copying it.
func (r *rig) repeater(body string) func() {
	conn, request := r.raw(""), []byte(head(len(body))+body)
	in := bufio.NewReader(conn)
	return func() {
		_, err := conn.Write(request)
		expect.OK(r.t, err)
		collect(http.ReadResponse(in, nil)).is(r.t, 200)
	}
}

func conversation(model string) string {
	return `{"model":"` + model + `","messages":[{"role":"user","content":"` + strings.Repeat("some words ", 400) + `"}]}`
}

// The times of these include the client's and the worker's.
func BenchmarkScaleRequestAmongWorkers(b *testing.B) {
	for _, n := range []int{6, 64} {
		b.Run(strconv.Itoa(n), func(b *testing.B) {
			r := onSockets(b).asDaemon()
			r.limits.Policy = fleet.CacheAware
			workers := make([]*worker, n)
			for i := range workers {
				workers[i] = r.sink()
			}
			r.add(fleet.Model{Name: "m", Limits: r.limits}, routesTo(workers...))
			for ask := r.repeater(conversation("m")); b.Loop(); {
				ask()
			}
		})
	}
}

func withModels(b *testing.B, bench func(*testing.B, *rig)) {
	for _, n := range []int{10, 100} {
		b.Run(strconv.Itoa(n), func(b *testing.B) {
			r := onSockets(b).asDaemon()
			routes := routesTo(r.sink())
			for i := range n {
				name := fmt.Sprint("m", i)
				r.add(fleet.Model{Name: name, Source: "org/" + name, Aliases: []string{name + "-chat"}, Stages: []fleet.Stage{{Name: "s"}}}, routes)
			}
			bench(b, r)
		})
	}
}

func BenchmarkScaleRequestAmongModels(b *testing.B) {
	withModels(b, func(b *testing.B, r *rig) {
		for ask := r.repeater(conversation("m9")); b.Loop(); {
			ask()
		}
	})
}

func BenchmarkScaleSetModels(b *testing.B) {
	withModels(b, func(b *testing.B, r *rig) {
		for b.Loop() {
			r.gateway.SetModels(r.models)
		}
		b.ReportMetric(0, "ns/op")
		b.ReportMetric(float64(b.Elapsed())/float64(b.N*len(r.models)), "ns/model")
	})
}

func BenchmarkScaleBody(b *testing.B) {
	for _, megabytes := range []int{5, 50} {
		b.Run(fmt.Sprint(megabytes, "MB"), func(b *testing.B) {
			r := onSockets(b).asDaemon()
			r.serve(r.sink())
			ask, start := r.repeater(sized(megabytes*1e6)), allocatedBytes()
			for b.Loop() {
				ask()
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(float64(b.Elapsed())/float64(b.N*megabytes), "ns/MB")
			b.ReportMetric(float64(allocatedBytes()-start)/float64(b.N*megabytes*1e6), "B-allocated/B")
		})
	}
}

func allocatedBytes() uint64 {
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return stats.TotalAlloc
}
