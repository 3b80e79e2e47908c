package vllm

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestPhasesFollowACapturedStart(t *testing.T) {
	var s Startup
	phases := []string{s.Phase()}
	for line := range strings.Lines(captured(t, "log-start-ok")) {
		fmt.Fprint(&s, line)
		phases = append(phases, s.Phase())
	}
	want := []string{
		"importing", "reading the configuration", "starting the engine", "loading weights",
		"loading weights 0%", "loading weights", "sizing the KV cache", "starting the server",
	}
	if diff := cmp.Diff(want, slices.Compact(phases)); diff != "" {
		t.Error(diff)
	}
}

func TestPhasesFollowAStartOnAGPU(t *testing.T) {
	var s Startup
	for _, step := range []struct{ output, phase string }{
		{"(Worker_TP0 pid=7) INFO 12-25 10:00:00 [runner.py:1] Starting to load model m...\n", "loading weights"},
		{"\rmodel-00001-of-00004.safetensors:  12%|█▏   | 600M/5.0G [00:06<00:44, 100MB/s]", "downloading 12%"},
		{"\nLoading safetensors checkpoint shards:  40% Completed | 2/5\n", "loading weights 40%"},
		{"INFO 12-25 10:00:00 [monitor.py:1] Starting torch.compile\n", "compiling"},
		{"(Worker_TP1 pid=8) INFO 12-25 10:00:00 [loader.py:1] Loading weights took 9 seconds\n", "compiling"},
		{"INFO 12-25 10:00:00 [worker.py:1] Available KV cache memory: 60 GiB\n", "sizing the KV cache"},
		{"\rDeepGEMM warmup:  31%|███  | 310/1000", "compiling kernels 31%"},
		{"\rCapturing CUDA graphs (decode, FULL):   7%|▋ | 3/40", "capturing CUDA graphs 7%"},
	} {
		fmt.Fprint(&s, step.output)
		if got := s.Phase(); got != step.phase {
			t.Errorf("after %q: phase %q, want %q", step.output, got, step.phase)
		}
	}
}

func TestB3BarsAndDotsAreProgress(t *testing.T) {
	for name, draw := range map[string]func(int) string{
		"return first": func(i int) string { return fmt.Sprintf("\rDownloading: %2d%%|#  |", i%100) },
		"return last":  func(i int) string { return fmt.Sprintf("fetched %d MB\r", i) },
		"dots":         func(int) string { return strings.Repeat(".", 30) },
		"single dots":  func(int) string { return "." },
	} {
		var s Startup
		for i := range 100 {
			before := s.Progress()
			fmt.Fprint(&s, draw(i))
			if s.Progress() <= before {
				t.Fatalf("%s: step %d is no progress", name, i)
			}
		}
	}
}

func TestB4ComplaintsOfWaitingAreNoProgress(t *testing.T) {
	for _, complaint := range []string{
		"No available shared memory broadcast block found in 60 seconds. This typically happens when some processes are hanging.",
		"Waiting for 1 local, 0 remote core engine proc(s) to start...",
	} {
		var s Startup
		for _, b := range []byte("\x1b[1;36m(EngineCore pid=7)\x1b[0;0m INFO 12-25 10:00:00 [shm_broadcast.py:1] " + complaint + "\r\n") {
			fmt.Fprintf(&s, "%s", []byte{b})
		}
		if s.Progress() != 0 || s.LastLine() != complaint {
			t.Errorf("%q: progress %d, last line %q", complaint, s.Progress(), s.LastLine())
		}
	}
}

func FuzzStartup(f *testing.F) {
	f.Add("INFO 12-25 10:00:00 [a.py:1] Starting to load model x\r\nsecret:  40%|\x1b[A\xff", uint16(9))
	f.Add(strings.Repeat("é", 3*maxLogLine), uint16(3001))
	vocabulary := regexp.MustCompile(`^(importing|downloading|compiling|(reading|starting|loading|sizing|capturing) [A-Za-z ]+)( \d\d?%)?$`)
	f.Fuzz(func(t *testing.T, log string, cut uint16) {
		var whole, pieces Startup
		at := min(int(cut), len(log))
		fmt.Fprint(&whole, log)
		fmt.Fprint(&pieces, log[:at])
		fmt.Fprint(&pieces, log[at:])
		if whole.Phase() != pieces.Phase() || whole.LastLine() != pieces.LastLine() {
			t.Errorf("whole: %q, %q; in pieces: %q, %q", whole.Phase(), whole.LastLine(), pieces.Phase(), pieces.LastLine())
		}
		if !vocabulary.MatchString(whole.Phase()) || len(whole.partial) > maxLogLine {
			t.Errorf("phase %q, with %d bytes kept", whole.Phase(), len(whole.partial))
		}
		requireQuotable(t, whole.LastLine())
	})
}
