package gateway_test

import (
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"launcherd/internal/fleet"
)

// cut does what the daemon does when the first of two workers has hung.
func (r *rig) cut(hung, other *worker) {
	synctest.Wait()
	r.route(0, fleet.Routes{Serving: routesTo(hung, other).Serving[1:]})
	r.gateway.Cut(hung.address)
}

func TestB1ACutMovesUnansweredRequestsAtOnce(t *testing.T) {
	for name, frozen := range map[string]http.HandlerFunc{
		"before headers":  hang,
		"after headers":   streams("", hang),
		"after a comment": streams(keepAlive, hang),
	} {
		t.Run(name, func(t *testing.T) {
			inVirtualTime(t, func(t *testing.T, r *rig) {
				first := r.worker(func(w http.ResponseWriter, r *http.Request) {
					if strings.Contains(r.Header.Get("X-Request-Id"), "late") {
						frozen(w, r)
					}
				})
				second := r.worker(streams(token + done))
				r.serve(first)
				r.post(chatPath, `{}`, "X-Request-Id", "early").is(t, 200) // a reused connection is retried if it is merely lost
				start, replied := time.Now(), r.start(t.Context(), hello, "X-Request-Id", "late")
				r.cut(first, second)
				if got := (<-replied).is(t, 200); !strings.HasSuffix(got.body, token+done) || time.Since(start) > 0 {
					t.Errorf("got %q after %v", got.body, time.Since(start))
				}
				equal(t, "requests at the hung worker", len(first.requests()), 2)
			})
		})
	}
}

func TestB1ACutEndsABegunStreamInAnErrorAndSparesOtherWorkers(t *testing.T) {
	inVirtualTime(t, func(t *testing.T, r *rig) {
		first := r.worker(streams(token, hang))
		second := r.worker(streams(token, func(w http.ResponseWriter, _ *http.Request) {
			time.Sleep(time.Second)
			send(w, done)
		}))
		r.serve(first, second)
		broken := r.start(t.Context(), hello)
		synctest.Wait()
		whole := r.start(t.Context(), hello)
		r.cut(first, second)
		if got := <-broken; got.err == nil || !strings.HasPrefix(got.body, token) || !strings.Contains(got.body, "broken_reply") {
			t.Errorf("got %q, %v", got.body, got.err)
		}
		equal(t, "the other stream", (<-whole).is(t, 200).body, token+done)
	})
}

func TestOnlyWhatTheModelProducesIsProgress(t *testing.T) {
	for name, c := range map[string]struct {
		path     string
		answer   http.HandlerFunc
		progress bool
	}{
		"a token":          {chatPath, streams(token, hang), true},
		"an embedding":     {"/v1/embeddings", ok, true},
		"a comment":        {chatPath, streams(keepAlive, hang), false},
		"an opening event": {"/v1/responses", streams("event: response.created\ndata: {}\n\n", hang), false},
		"a refusal":        {chatPath, http.NotFound, false},
		"a count":          {"/tokenize", ok, false},
	} {
		inVirtualTime(t, func(t *testing.T, r *rig) {
			w := r.worker(c.answer)
			gate, attempt := r.serve(w), routesTo(w).Serving[0].Attempt
			go r.post(c.path, hello)
			synctest.Wait()
			equal(t, name, gate.Progressed(attempt), c.progress)
			equal(t, name+", asked again", gate.Progressed(attempt), false)
		})
	}
}

func TestASlowUploadIsNoWorkersWork(t *testing.T) {
	inVirtualTime(t, func(t *testing.T, r *rig) {
		gate := r.serve(r.worker(ok))
		r.raw(head(len(hello)) + hello[:20])
		time.Sleep(20 * time.Second)
		equal(t, "in flight", gate.Usage().InFlight, 0)
	})
}
