package pluginhost

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/prometheus/client_golang/prometheus/testutil"
	"github.com/prometheus/common/expfmt"

	"launcherd/internal/expect"
	"launcherd/internal/fleet"
	"launcherd/plugins"
)

func (r *rig) sight(q fleet.Question) (seen sight) {
	r.t.Helper()
	expect.OK(r.t, json.Unmarshal([]byte(r.Route(r.t.Context(), q).Message), &seen))
	return seen
}

func refusal(status int, message string) fleet.Question {
	q := question("refuse")
	q.Request = fleet.Request{Priority: status, Tenant: message}
	return q
}

func TestAPluginPicksDefersOrRefuses(t *testing.T) {
	r := running(t, specOf())
	r.expect("pick", picked)
	r.expect("defer", fleet.Answer{})
	for message, want := range map[string]string{"not today": "not today", strings.Repeat("é", 9000): strings.Repeat("é", 500) + "..."} {
		if got := r.Route(t.Context(), refusal(403, message)); got != (fleet.Answer{Status: 403, Message: want}) {
			t.Errorf("got %+v, want a 403 with %q", got, want)
		}
	}
	if s := r.State(); s.Calls != 4 || s.Fallbacks != 0 || s.Error != "" || !alive(s.PID) {
		t.Errorf("state is %+v", s)
	}
}

func TestAPluginIsToldEveryFact(t *testing.T) {
	r := running(t, specOf())
	if diff := cmp.Diff(fleet.Needs{Headers: []string{"X-Session-Id"}, Prompt: true}, r.Needs()); diff != "" {
		t.Error(diff)
	}
	got := r.sight(fleet.Question{
		Request: fleet.Request{ID: "r1", Route: "/v1/completions", Bytes: 90, Priority: -2, Tenant: "Andr\xe9", Cost: 3, Tokens: 20},
		Model:   "m", Stage: "tell", Key: "web", Headers: map[string]string{"X-Session-Id": "s\xff"}, Prompt: []byte(`{"prompt":"hi"}`),
		Candidates: []fleet.Candidate{{Attempt: attempt(4), InFlight: 5, Running: 6, Waiting: 7, KVUsage: 0.25, Cached: 0.5}},
	})
	want := sight{
		Request: plugins.Request{
			ID: "r1", Model: "m", Stage: "tell", Key: "web", Tenant: "Andr\uFFFD", Priority: -2, Route: "/v1/completions",
			Header: http.Header{"X-Session-Id": {"s\uFFFD"}}, Bytes: 90, Tokens: 20, Sequences: 3, Prompt: []byte(`{"prompt":"hi"}`),
		},
		PromptBytes: 15,
		Workers:     []plugins.Worker{{ID: "m/4", Replica: 4, InFlight: 5, Running: 6, Waiting: 7, KVUsage: 0.25, Cached: 0.5}},
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func TestAPromptOverTheLimitIsLeftOutAndTheRestIsStillAsked(t *testing.T) {
	r := running(t, specOf())
	for size, want := range map[int]int{maxPrompt: maxPrompt, maxPrompt + 1: 0, 64 << 20: 0} {
		q := question("tell")
		q.Prompt = make([]byte, size)
		if got := r.sight(q).PromptBytes; got != want {
			t.Errorf("of a prompt of %d bytes the plugin saw %d, want %d", size, got, want)
		}
	}
}

func TestAnUnusableAnswerFallsBackAndIsOneEventButNoRestart(t *testing.T) {
	for want, q := range map[string]fleet.Question{
		`chose "m/9", which was not offered`:                question("stranger"),
		`chose "", which was not offered`:                   question("nobody"),
		"refused a request with status 200":                 refusal(200, "fine"),
		"refused a request with status 0":                   refusal(0, ""),
		"refused a request with status 600":                 refusal(600, ""),
		`answered with the error "panic: no such [hidden]"`: question("panic"),
	} {
		r := running(t, specOf())
		for range 20 {
			if got := r.Route(t.Context(), q); got != (fleet.Answer{}) {
				t.Errorf("got %+v from a plugin that %s", got, want)
			}
		}
		r.expect("pick", picked)
		s := r.State()
		expect.Contains(t, s.Error, want)
		if s.Fallbacks != 20 || s.Restarts != 0 || strings.Count(r.events.String(), want) != 1 {
			t.Errorf("want 20 fallbacks, no restart and one event from a plugin that %s", want)
		}
	}
}

func TestClientsThatLeaveAreNotHeldAgainstAPlugin(t *testing.T) {
	r := running(t, specOf())
	gone, leave := context.WithCancel(t.Context())
	leave()
	for range 100 {
		r.Route(gone, question("hang"))
	}
	r.expect("pick", picked)
	if s := r.State(); s.Fallbacks != 0 || s.Error != "" {
		t.Errorf("state is %+v", s)
	}
}

func TestMetricsFollowTheState(t *testing.T) {
	c := Collector(func() []fleet.PluginState {
		return []fleet.PluginState{{Name: "a", State: ready, Restarts: 2, Calls: 9, Fallbacks: 4}, {Name: "b", State: failed}}
	})
	text, err := testutil.CollectAndFormat(c, expfmt.TypeTextPlain,
		"launcherd_plugin_ready", "launcherd_plugin_restarts_total", "launcherd_plugin_calls_total", "launcherd_plugin_fallbacks_total")
	expect.OK(t, err)
	expect.Contains(t, string(text), `ready{plugin="a"} 1`, `ready{plugin="b"} 0`,
		`restarts_total{plugin="a"} 2`, `calls_total{plugin="a"} 9`, `fallbacks_total{plugin="a"} 4`)
}

func BenchmarkRoute(b *testing.B) {
	for _, size := range []int{0, 32 << 10, maxPrompt} {
		b.Run(fmt.Sprintf("prompt=%dKiB", size>>10), func(b *testing.B) {
			r, q := running(b, specOf()), question("pick")
			q.Prompt = make([]byte, size)
			for b.Loop() {
				if r.Route(b.Context(), q) != picked {
					b.Fatal("the plugin did not answer")
				}
			}
		})
	}
}
