package ranks

import (
	"context"
	"errors"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestAPlaceComesFromFlagsOrFromTheStep(t *testing.T) {
	bin := t.TempDir()
	for name, script := range map[string]string{"scontrol": `printf 'gpu07\ngpu08\n'`, "sinfo": `case "$*" in *=gpu07*) echo 10.0.0.7; esac`} {
		if err := os.WriteFile(filepath.Join(bin, name), []byte("#!/bin/sh\n"+script), 0o755); err != nil {
			t.Fatal(err)
		}
	}
	t.Setenv("PATH", bin)
	step := "SLURM_JOB_ID=10 SLURM_STEP_ID=2 SLURM_STEP_NODELIST=gpu[07-08] SLURM_NODEID=1 SLURM_STEP_NUM_NODES=2 SLURM_STEP_NUM_TASKS="
	for _, c := range []struct {
		given, want  Place
		env, refusal string
	}{
		{given: Place{2, 1, "a", 0}, want: Place{2, 1, "a", 29501}},
		{given: Place{2, -1, "", 0}, env: step + "2", want: Place{2, 1, "10.0.0.7", 30936}},
		{given: Place{2, 0, "b", 7}, env: step + "16", want: Place{2, 0, "b", 7}},
		{given: Place{2, -1, "", 0}, env: step + "16", refusal: "16 tasks on 2 nodes"},
		{given: Place{3, -1, "", 0}, env: step + "2", refusal: "srun --nodes=3"},
		{given: Place{2, -1, "", 0}, env: "SLURM_JOB_ID=10", refusal: "start it with `srun"},
		{given: Place{2, 0, "", 0}, refusal: "needs --node-rank and --master-addr"},
		{given: Place{2, 1, "fd00::1", 0}, want: Place{2, 1, "fd00::1", 29501}},
		{given: Place{2, 1, "a:7000", 0}, refusal: "--master-addr a --master-port 7000"},
		{given: Place{2, 2, "a", 0}, refusal: "ranks 0 to 1"},
		{given: Place{0, 0, "a", 0}, refusal: "from 1 to 1024"},
		{given: Place{2, 0, "a", 65534}, refusal: "from 1 to 65533"},
	} {
		got, err := c.given.Settle(t.Context(), func(name string) string {
			_, rest, _ := strings.Cut(" "+c.env+" ", " "+name+"=")
			value, _, _ := strings.Cut(rest, " ")
			return value
		})
		if c.refusal == "" && (err != nil || got != c.want) || c.refusal != "" && (err == nil || !strings.Contains(err.Error(), c.refusal)) {
			t.Errorf("%+v with %q gives %+v, %v", c.given, c.env, got, err)
		}
	}
}

// freePlace returns rank 0's place in a group on loopback.
func freePlace(t *testing.T, nodes int) Place {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer l.Close()
	return Place{Nodes: nodes, Master: "127.0.0.1", Port: l.Addr().(*net.TCPAddr).Port - portsEach + 1}
}

func join(t *testing.T, p Place, rank int) <-chan *Group {
	p.Rank = rank
	joined := make(chan *Group, 1)
	go func() {
		g, err := Join(t.Context(), p, Offer{Devices: 8}, func(string) {})
		if err != nil {
			t.Error(err)
		}
		joined <- g
	}()
	return joined
}

func TestAnyRankEndsThemAll(t *testing.T) {
	for reason, end := range map[string]func(groups []*Group){
		"out of memory":          func(g []*Group) { _ = g[2].End(errors.New("out of memory")) },
		"rank 1 has been killed": func(g []*Group) { _ = g[1].peers[0].conn.(*net.TCPConn).CloseWrite() },
		"rank 0 has finished":    func(g []*Group) { _ = g[0].End(ErrFinished) },
	} {
		p := freePlace(t, 3)
		c, b, a := join(t, p, 2), join(t, p, 1), join(t, p, 0)
		groups := []*Group{<-a, <-b, <-c}
		if t.Failed() {
			return
		}
		end(groups)
		for i, g := range groups {
			<-g.Life().Done()
			if err := context.Cause(g.Life()); !strings.HasPrefix(err.Error(), reason) {
				t.Errorf("rank %d ended with %q, not %q", i, err, reason)
			}
			if r := g.Rank; r.Index != i || r.Master != "127.0.0.1" || r.Interface != "lo" || r.Devices != 8 {
				t.Errorf("rank %d stands at %+v", i, r)
			}
		}
	}
}

func TestANodeThatDoesNotBelongIsOnlyTurnedAway(t *testing.T) {
	p := freePlace(t, 2)
	first, stranger := join(t, p, 0), p
	stranger.Rank = 1
	for refusal, offer := range map[string]Offer{"rank 1 has 4 GPUs": {Devices: 4}, "the same model and flags": {Devices: 8, Settings: "other"}} {
		if _, err := Join(t.Context(), stranger, offer, func(string) {}); err == nil || !strings.Contains(err.Error(), refusal) {
			t.Errorf("%+v: %v", offer, err)
		}
	}
	for _, joined := range []<-chan *Group{join(t, p, 1), first} {
		if g := <-joined; g != nil {
			defer g.End(ErrFinished) //nolint:errcheck // it returns the reason
		}
	}
}

func TestARankThatIsRestartedWhileTheyGatherJoinsAgain(t *testing.T) {
	p := freePlace(t, 3)
	first, news := make(chan *Group, 1), make(chan string, 16)
	go func() {
		g, err := Join(t.Context(), p, Offer{Devices: 8}, func(text string) { news <- text })
		if err != nil {
			t.Error(err)
		}
		first <- g
	}()
	<-news

	conn, err := net.Dial("tcp", p.address())
	if err != nil {
		t.Fatal(err)
	}
	newPeer(conn).tell(hello{version, 3, 1, Offer{Devices: 8}})
	<-news
	twin := p
	twin.Rank = 1
	if _, err := Join(t.Context(), twin, Offer{Devices: 8}, func(string) {}); err == nil || !strings.Contains(err.Error(), "rank 1 is not free") {
		t.Fatalf("while the first still waits: %v", err)
	}
	<-news
	conn.Close()

	second := join(t, p, 1)
	if text := <-news; !strings.Contains(text, "2 of 3 have joined") {
		t.Fatal(text)
	}
	if third := <-join(t, p, 2); third != nil {
		_ = third.End(ErrFinished)
	}
	for _, g := range []*Group{<-first, <-second} {
		if g != nil {
			if <-g.Life().Done(); !errors.Is(context.Cause(g.Life()), ErrFinished) {
				t.Errorf("rank %d ended with %v", g.Rank.Index, context.Cause(g.Life()))
			}
		}
	}
}
