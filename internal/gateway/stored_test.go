package gateway_test

import (
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"launcherd/internal/fleet"
)

const responsesPath = "/v1/responses"

func (r *rig) serveStore(workers ...*worker) {
	r.add(fleet.Model{Name: "m", Env: fleet.Env{"VLLM_ENABLE_RESPONSES_API_STORE": {Text: "1"}}}, routesTo(workers...))
	r.withKeys(trusted, fleet.Key{Name: "other"})
}

// responseID returns the id that the worker would give its latest response.
func (w *worker) responseID(t *testing.T) string { return gjson.Get(w.last(t).body, "request_id").Str }

// asksFor makes each kind of request that needs a stored response.
func (r *rig) asksFor(id, key string) []reply {
	return []reply{
		r.getAs(key, responsesPath+"/"+id+"?stream=false"),
		r.post(responsesPath+"/"+id+"/cancel", "", as(key)...),
		r.post(responsesPath, `{"model":"m","previous_response_id":"`+id+`"}`, as(key)...),
	}
}

func TestStoredResponseIsAskedOfItsWorkerEvenByANewGateway(t *testing.T) {
	r := onSockets(t)
	workers := []*worker{r.worker(ok), r.worker(ok), r.worker(ok)}
	r.serveStore(workers...)
	r.post(responsesPath, `{"input":"hi"}`, as("trusted", "X-Launcherd-Worker", "m/1")...).is(t, 200)
	id := workers[1].responseID(t)
	equal(t, "body", workers[1].last(t).body, `{"request_id":"`+id+`","input":"hi"}`)

	r = onSockets(t)
	r.add(fleet.Model{Name: "before"}, fleet.Routes{})
	r.serveStore(workers...)
	for range 2 {
		for _, got := range r.asksFor(id, "trusted") {
			equal(t, "worker", got.is(t, 200).worker(), "m/1")
		}
		seen := workers[1].requests()
		equal(t, "URI", seen[len(seen)-3].uri, responsesPath+"/"+id+"?stream=false")
		equal(t, "URI", seen[len(seen)-2].uri, responsesPath+"/"+id+"/cancel")
		id = workers[1].responseID(t)
	}
}

func TestStoredResponseIsItsKeysAloneAndEndsWithItsWorker(t *testing.T) {
	r := onSockets(t)
	w := r.worker(ok)
	r.serveStore(w)
	r.post(responsesPath, `{}`, as("trusted")...).is(t, 200)
	id := w.responseID(t)
	r.post(responsesPath, `{"request_id":"`+id+`"}`, as("other")...).is(t, 200)
	if w.responseID(t) == id || !strings.HasPrefix(id, "resp_") {
		t.Errorf("%q was named by another key", id)
	}
	missing := func(id, key string) {
		t.Helper()
		for _, got := range r.asksFor(id, key) {
			got.refuses(t, 404, "no worker holds that response")
		}
	}
	missing(id, "other")
	missing("resp_8a7b366544d6208e", "trusted")
	missing(id+"0", "trusted")

	restarted := routesTo(w)
	restarted.Serving[0].Attempt.Number++
	r.models[0].Gate.SetRoutes(restarted)
	missing(id, "trusted") // when only the gate has heard
	r.route(0, restarted)
	missing(id, "trusted")
	equal(t, "requests at the worker", len(w.requests()), 2)
}

func TestResponseThatMovedIsFoundWhereItWasMade(t *testing.T) {
	r := onSockets(t)
	w := r.worker(ok)
	r.serveStore(r.worker(crash), w)
	r.steerBy(&router{answer: fleet.Answer{Worker: replica(0)}})
	r.post(responsesPath, `{}`, as("other")...).is(t, 200)
	equal(t, "worker", r.getAs("other", responsesPath+"/"+w.responseID(t)).is(t, 200).worker(), "m/1")
}
