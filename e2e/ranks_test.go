package e2e

import (
	"net"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"launcherd/internal/expect"
	"launcherd/internal/nvmlprobe/nvmltest"
)

// A pair is two nodes with four GPUs to use, of which the second is already waiting for the first.
type pair struct {
	first, second *node
	flags         []string // of the first
	follower      *runningJob
}

// reservePort returns a port that a server can bind, but that the kernel gives
// to nobody who asks for any free one, since it still has a connection.
func reservePort(t *testing.T) int {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	expect.OK(t, err)
	defer l.Close()
	client, err := net.Dial("tcp", l.Addr().String())
	expect.OK(t, err)
	server, err := l.Accept()
	expect.OK(t, err)
	t.Cleanup(func() { client.Close(); server.Close() })
	return l.Addr().(*net.TCPAddr).Port
}

func newPair(t *testing.T, secondsFaults string) pair {
	port := strconv.Itoa(reservePort(t) - 2) // the simulator uses neither of the first two
	flags := []string{"org/big", "--nnodes", "2", "--master-addr", "127.0.0.1", "--master-port", port, "--node-rank"}
	p := pair{first: jobNode(t, ""), second: jobNode(t, ""), flags: slices.Concat(flags, []string{"0"})}
	p.first.fakeGPUs(nvmltest.Node{GPUs: 4})
	p.second.fakeGPUs(nvmltest.Node{GPUs: 8})
	p.second.setenv("CUDA_VISIBLE_DEVICES=4,5,6,7", "ENGINESIM_FAULTS="+secondsFaults)
	p.follower = &runningJob{Cmd: p.second.command(slices.Concat([]string{"run"}, flags, []string{"1", "--", "false"})...)}
	p.follower.Stderr = &p.follower.stderr
	expect.OK(t, p.follower.Start())
	t.Cleanup(func() { _ = p.follower.Process.Kill() })
	return p
}

func (p pair) start() *runningJob {
	leader := p.first.startJob("", p.flags...)
	p.second.await("the second node has an engine", func() bool { return len(p.second.engines()) > 0 })
	return leader
}

func (p pair) awaitNothingLeft() {
	p.first.await("nothing is left", func() bool { return len(p.first.processes())+len(p.second.processes()) == 0 })
}

func TestAModelSpansTwoNodesForAsLongAsItsCommandRuns(t *testing.T) {
	t.Parallel()
	p := newPair(t, "")
	leader := p.start()
	answered(t, leader.env.ask(leader.env["OPENAI_API_KEY"]), http.StatusOK)
	for rank, n := range []*node{p.first, p.second} {
		engine := n.engines()[0]
		expect.Contains(t, strings.Join(engine.Args, " "), "--tensor-parallel-size 4", "--pipeline-parallel-size 2", "--nnodes 2 --node-rank "+strconv.Itoa(rank)+" --master-addr 127.0.0.1")
		expect.Equal(t, "it is headless", slices.Contains(engine.Args, "--headless"), rank > 0)
		expect.Equal(t, "its GPUs", strings.Count(engine.Env["CUDA_VISIBLE_DEVICES"], ","), 3)
	}
	expect.Equal(t, "the first node's status", leader.exit(7), 7)
	expect.Equal(t, "the second node's status", p.follower.status(), 0)
	p.awaitNothingLeft()
}

func TestAnyRanksEndEndsThemAll(t *testing.T) {
	t.Parallel()
	for reason, victim := range map[string]func(pair) int{
		"rank 0: org/big/0 crashed": func(p pair) int { return p.first.engines()[0].PID },
		"rank 1: org/big/0 crashed": func(p pair) int { return p.second.engines()[0].PID },
		"rank 1 has been killed":    func(p pair) int { return p.follower.Process.Pid },
	} {
		t.Run(reason, func(t *testing.T) {
			t.Parallel()
			p := newPair(t, "")
			leader := p.start()
			expect.OK(t, syscall.Kill(victim(p), syscall.SIGKILL))
			expect.Equal(t, "the first node's status", leader.status(), 1)
			expect.Equal(t, "the second node succeeds", p.follower.status() == 0, false)
			expect.Contains(t, leader.stderr.String(), strings.TrimSuffix(reason, " crashed")) // the second may have died before it was seen to start
			p.awaitNothingLeft()
		})
	}
}

func TestARankThatCannotStartIsExplainedOnTheFirstNode(t *testing.T) {
	t.Parallel()
	p := newPair(t, "fail:cuda-oom")
	p.first.setenv("ENGINESIM_FAULTS=hang") // as vLLM waits for its ranks
	o := p.first.run(slices.Concat([]string{"run"}, p.flags, []string{"--", "true"})...)
	expect.Equal(t, "the first node's status", o.code, 1)
	expect.Contains(t, o.stderr, "rank 1: ", "out of memory")
	expect.Equal(t, "the second node's status", p.follower.status(), 1)
	expect.Contains(t, p.follower.stderr.String(), "log is in "+p.second.dir)
	p.awaitNothingLeft()
}
