package pluginhost

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"launcherd/internal/fleet"
	"launcherd/plugins"
)

// TestMain lets this program be the plugin under test, or a daemon that has one.
func TestMain(m *testing.M) {
	switch os.Getenv("TEST_ROLE") {
	case "plugin":
		fmt.Println("printed before the handshake")
		plugins.Serve(plugins.Plugin{Route: obey, Headers: strings.Split(os.Getenv("TEST_HEADERS"), ","), Prompt: true})
	case "daemon":
		start(specOf(os.Args[1:]...), os.Environ(), func(e fleet.Event) { fmt.Println(e.Kind) }, slog.Default())
		select {}
	default:
		m.Run()
	}
}

// A sight is all that a plugin was told.
type sight struct {
	plugins.Request
	PromptBytes int
	Workers     []plugins.Worker
}

// obey does what the request's stage says.
func obey(ctx context.Context, r plugins.Request, workers []plugins.Worker) plugins.Decision {
	switch r.Stage {
	case "defer":
		return plugins.Defer()
	case "refuse":
		return plugins.Refuse(r.Priority, r.Tenant)
	case "tell":
		seen := sight{r, len(r.Prompt), workers}
		if len(r.Prompt) > 100 {
			seen.Prompt = nil
		}
		text, _ := json.Marshal(seen)
		return plugins.Refuse(418, string(text))
	case "stranger":
		return plugins.Pick(plugins.Worker{ID: "m/9"})
	case "nobody":
		return plugins.Pick(plugins.Worker{Replica: 1})
	case "hang":
		<-ctx.Done()
		select {}
	case "panic":
		panic("no such " + os.Getenv("API_TOKEN"))
	case "crash":
		go panic("lost " + os.Getenv("API_TOKEN"))
		select {}
	case "print":
		fmt.Println("own", os.Getenv("API_TOKEN"), "inherited", os.Getenv("HF_TOKEN"), "plain", os.Getenv("TEST_ROLE"))
	}
	return plugins.Pick(workers[len(workers)-1])
}

// specOf returns the test plugin, behind a wrapper if one is given. Its deadline is one that no busy host misses.
func specOf(wrapper ...string) fleet.Plugin {
	self, _ := os.Executable()
	env := fleet.Env{}
	env.Set("TEST_ROLE", "plugin")
	env.Set("TEST_HEADERS", "x-session-id")
	env.Set("API_TOKEN", "swordfish")
	return fleet.Plugin{Name: "p", Command: slices.Concat(wrapper, []string{self}), Env: env, Deadline: time.Minute}
}

func attempt(replica int) fleet.Attempt {
	return fleet.Attempt{Worker: fleet.WorkerID{Model: "m", Replica: replica}, Number: 7}
}

// picked is the answer of a plugin that works: the last worker, by number.
var picked = fleet.Answer{Worker: attempt(1)}

func question(order string) fleet.Question {
	return fleet.Question{Model: "m", Stage: order, Candidates: []fleet.Candidate{{Attempt: attempt(1)}, {Attempt: attempt(0)}}}
}

// A journal is text that several goroutines write.
type journal struct {
	mu   sync.Mutex
	text []byte
}

func (j *journal) Write(p []byte) (int, error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.text = append(j.text, p...)
	return len(p), nil
}

func (j *journal) String() string {
	j.mu.Lock()
	defer j.mu.Unlock()
	return string(j.text)
}

// A rig is a Plugin with all that it has said.
type rig struct {
	*Plugin
	t           testing.TB
	events, log journal
}

func launch(t testing.TB, spec fleet.Plugin) *rig {
	r := &rig{t: t}
	record := func(e fleet.Event) { fmt.Fprintf(&r.events, "%s: %s\n", e.Kind, e.Message) }
	r.Plugin = start(spec, append(os.Environ(), "HF_TOKEN=hf_inherited"), record, slog.New(slog.NewTextHandler(&r.log, nil)))
	t.Cleanup(func() {
		r.Close()
		if t.Failed() {
			t.Logf("state: %+v\nevents:\n%slog:\n%.3000s", r.State(), &r.events, &r.log)
		}
	})
	return r
}

func running(t testing.TB, spec fleet.Plugin) *rig {
	r := launch(t, spec)
	r.awaitReady(0)
	return r
}

func (r *rig) awaitReady(restarts int) {
	r.t.Helper()
	await(r.t, "the plugin is ready", func() bool { s := r.State(); return s.State == ready && s.Restarts == restarts })
}

func (r *rig) awaitText(in *journal, text string) {
	r.t.Helper()
	await(r.t, "it has said "+text, func() bool { return strings.Contains(in.String(), text) })
}

func (r *rig) expect(order string, want fleet.Answer) {
	r.t.Helper()
	if got := r.Route(r.t.Context(), question(order)); got != want {
		r.t.Errorf("told to %s: got %+v, want %+v", order, got, want)
	}
}

func await(t testing.TB, what string, happened func() bool) {
	t.Helper()
	tick := time.Tick(5 * time.Millisecond)
	for deadline := time.Now().Add(time.Minute); !happened(); <-tick {
		if time.Now().After(deadline) {
			t.Fatal("still waiting until " + what)
		}
	}
}

func alive(pid int) bool {
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	return err == nil && !strings.Contains(string(stat), ") Z ")
}
