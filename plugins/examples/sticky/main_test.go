package main

import (
	"fmt"
	"net/http"
	"slices"
	"testing"

	"launcherd/plugins"
)

var workers = []plugins.Worker{{ID: "m/0"}, {ID: "m/1"}, {ID: "m/2"}, {ID: "m/3"}}

func session(n int) plugins.Request {
	return plugins.Request{Header: http.Header{sessionHeader: {fmt.Sprint(n)}}}
}

func chat(n int, later string) plugins.Request {
	return plugins.Request{Prompt: fmt.Appendf(nil,
		`{"messages":[{"role":"system","content":"Be brief."},{"role":"user","content":"Question %d"}%s]}`, n, later)}
}

// chosen returns the ID of the worker that r goes to.
func chosen(t *testing.T, r plugins.Request, among []plugins.Worker) string {
	t.Helper()
	decision := route(t.Context(), r, among)
	i := slices.IndexFunc(among, func(w plugins.Worker) bool { return decision == plugins.Pick(w) })
	if i < 0 {
		t.Fatalf("%+v picks no worker", decision)
	}
	return among[i].ID
}

func TestConversationsWithOneSystemPromptSpreadEvenlyAndStay(t *testing.T) {
	shares := map[string]int{}
	for n := range 1000 {
		home := chosen(t, chat(n, ""), workers)
		shares[home]++
		if next := chosen(t, chat(n, `,{"role":"assistant","content":"Yes."},{"role":"user","content":"Why?"}`), workers); next != home {
			t.Fatalf("conversation %d moved from %s to %s", n, home, next)
		}
	}
	for _, w := range workers {
		if shares[w.ID] < 200 {
			t.Errorf("the shares are uneven: %v", shares)
		}
	}
}

func TestTheHeaderOutranksThePrompt(t *testing.T) {
	for n := range 100 {
		r := session(1)
		r.Prompt = chat(n, "").Prompt
		if chosen(t, r, workers) != chosen(t, session(1), workers) {
			t.Fatalf("prompt %d moved the session", n)
		}
	}
}

func TestOnlyTheConversationsOfALostOrOverloadedWorkerMove(t *testing.T) {
	busy, overloaded := slices.Clone(workers), slices.Clone(workers)
	busy[0].InFlight, overloaded[0].InFlight = slack, slack+1
	for n := range 100 {
		home, second := chosen(t, session(n), workers), chosen(t, session(n), workers[1:])
		if home != "m/0" && second != home {
			t.Errorf("session %d left %s when another worker was lost", n, home)
		}
		if got := chosen(t, session(n), busy); got != home {
			t.Errorf("session %d left %s for %s too soon", n, home, got)
		}
		if got := chosen(t, session(n), overloaded); got != second {
			t.Errorf("session %d went to %s under overload, want %s", n, got, second)
		}
	}
}

func TestARequestWithNothingToGoByIsDeferred(t *testing.T) {
	if got := route(t.Context(), plugins.Request{Prompt: []byte(`{"prompt":[1,2,3]}`)}, workers); got != plugins.Defer() {
		t.Errorf("got %+v", got)
	}
}
