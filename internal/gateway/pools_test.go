package gateway_test

import (
	"net/http"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"launcherd/admission"
	"launcherd/internal/fleet"
	"launcherd/internal/gateway"
)

const brief = `{"model":"m","messages":[{"role":"user","content":"hello"}],"max_tokens":8}`

// servePools adds the model "m", with m/0 in its long pool and m/1 in a short one of 100 tokens.
func (r *rig) servePools(long, short *worker) gateway.Model {
	routes := routesTo(long, short)
	routes.Serving[1].Short = 100
	m := gateway.Model{Spec: fleet.Model{Name: "m"}, Gate: admission.New(r.limits), Short: admission.New(r.limits), Routes: routes}
	r.t.Cleanup(func() { m.Gate.Close(); m.Short.Close() })
	m.Gate.SetRoutes(fleet.Routes{Serving: routes.Serving[:1]})
	m.Short.SetRoutes(fleet.Routes{Serving: routes.Serving[1:]})
	r.gateway.SetModels([]gateway.Model{m})
	return m
}

func TestOnlyARequestThatFitsGoesToTheShortPool(t *testing.T) {
	r := onSockets(t)
	r.servePools(r.worker(ok), r.worker(ok))
	equal(t, "a brief request's worker", r.post(chatPath, brief).is(t, 200).worker(), "m/1")
	equal(t, "that of one with no limit", r.post(chatPath, hello).is(t, 200).worker(), "m/0")
	equal(t, "that of a count of tokens", r.post("/tokenize", brief).is(t, 200).worker(), "m/0")
	r.reaches(`pool_requests_total{model="m",pool="short"}`, 1)
	r.reaches(`pool_requests_total{model="m",pool="long"}`, 2)
}

func TestARequestThatTurnsOutTooLongMovesUnseen(t *testing.T) {
	for name, refuse := range map[string]http.HandlerFunc{
		"by its status": replays(captured(t, "error-400-prompt-too-long"), 50),
		"in its stream": streams(`data: {"error": {"message": "longer than the maximum model length", "code": 400}}` + "\n\n" + done),
	} {
		t.Run(name, func(t *testing.T) {
			r := onSockets(t)
			long, short := r.worker(streams(token+done)), r.worker(refuse)
			r.servePools(long, short)
			got := r.post(chatPath, brief).is(t, 200)
			equal(t, "reply", got.worker()+" "+got.body, "m/0 "+token+done)
			equal(t, "the bodies that the workers got", short.last(t).body+long.last(t).body, brief+brief)
			r.reaches(`pool_moves_total{model="m"}`, 1)
			r.reaches(`moves_total{model="m"}`, 0)
			r.reaches(`in_flight_requests{model="m"}`, 0)
		})
	}
}

func TestABadRequestGetsTheLongPoolsError(t *testing.T) {
	r := onSockets(t)
	refuse := replays(captured(t, "error-400-prompt-too-long"), 50)
	long := r.worker(refuse)
	r.servePools(long, r.worker(refuse))
	equal(t, "worker", r.post(chatPath, brief).refuses(t, 400, "maximum context length").worker(), "m/0")
	equal(t, "requests at the long one", len(long.requests()), 1)
}

func TestTheLongPoolTakesOverFromAShortOneThatIsFullOrGone(t *testing.T) {
	inVirtualTime(t, func(t *testing.T, r *rig) {
		r.limits.MaxConcurrency = 1
		end := make(chan struct{})
		held := func(w http.ResponseWriter, in *http.Request) { <-end; ok(w, in) }
		m := r.servePools(r.worker(held), r.worker(held))
		var replies []<-chan reply
		for range 3 {
			replies = append(replies, r.start(t.Context(), brief))
			synctest.Wait()
		}
		equal(t, "in flight", r.metric(`in_flight_requests{model="m"}`), 2)
		equal(t, "waiting for the short pool", m.Short.Usage().Queued, 1)
		m.Short.SetRoutes(fleet.Routes{})
		close(end)
		for i, want := range []string{"m/1", "m/0", "m/0"} {
			equal(t, "worker", (<-replies[i]).is(t, 200).worker(), want)
		}
	})
}

func TestARequestOutlivesTheLastShortWorker(t *testing.T) {
	inVirtualTime(t, func(t *testing.T, r *rig) {
		m := r.servePools(r.worker(ok), r.worker(crash))
		replied := r.start(t.Context(), brief)
		synctest.Wait()
		m.Short.SetRoutes(fleet.Routes{})
		equal(t, "worker", (<-replied).is(t, 200).worker(), "m/0")
		r.reaches(`in_flight_requests{model="m"}`, 0)
	})
}

func TestALongRequestWaitsForALongWorker(t *testing.T) {
	inVirtualTime(t, func(t *testing.T, r *rig) {
		short := r.worker(ok)
		m := r.servePools(r.worker(ok), short)
		m.Gate.SetRoutes(fleet.Routes{Coming: true})
		replied := r.start(t.Context(), hello)
		time.Sleep(time.Minute)
		equal(t, "a brief request's worker meanwhile", r.post(chatPath, brief).is(t, 200).worker(), "m/1")
		m.Gate.SetRoutes(fleet.Routes{Serving: slices.Clone(m.Routes.Serving[:1])})
		equal(t, "the long one's", (<-replied).is(t, 200).worker(), "m/0")
	})
}

func TestAPinCannotGetAnAnswerCutShort(t *testing.T) {
	r := onSockets(t)
	r.servePools(r.worker(ok), r.worker(ok))
	r.withKeys(trusted)
	pinned := func(body, worker string) reply {
		return r.post(chatPath, body, append(as("trusted"), "X-Launcherd-Worker", worker)...)
	}
	equal(t, "worker", pinned(brief, "m/0").is(t, 200).worker(), "m/0")
	equal(t, "worker", pinned(brief, "m/1").is(t, 200).worker(), "m/1")
	pinned(hello, "m/1").refuses(t, 400, "100 tokens at most")
}
