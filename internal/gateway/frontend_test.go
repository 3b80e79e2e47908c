package gateway_test

import (
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tidwall/gjson"

	"launcherd/internal/fleet"
)

// Ids are above 2^63.
func instance(replica int) string { return fmt.Sprint("1821258880453595030", replica) }

// frontend serves "m" through a frontend that gives these replies of real Dynamo's in turn, and then repeats the last.
func (r *rig) frontend(workers []*worker, replies ...string) *worker {
	var sent atomic.Int64
	f := r.worker(func(w http.ResponseWriter, in *http.Request) {
		replays(captured(r.t, "dynamo/"+replies[min(int(sent.Add(1)), len(replies))-1]), 1<<20)(w, in)
	})
	routes := routesTo(workers...)
	for i := range routes.Serving {
		routes.Serving[i].Address, routes.Serving[i].Behind = f.address, fleet.Behind{Frontend: true, Instance: instance(i), Health: workers[i].address}
	}
	r.add(fleet.Model{Name: "m", Dynamo: &fleet.Dynamo{}}, routes)
	return f
}

// pins returns the worker that each inference was held to.
func (w *worker) pins() string {
	var pins []string
	for _, r := range w.requests() {
		if r.uri == chatPath {
			pins = append(pins, strings.TrimPrefix(gjson.Get(r.body, "nvext.decode_worker_id").Raw, strings.TrimSuffix(instance(0), "0")))
		}
	}
	return strings.Join(pins, ",")
}

func TestAFrontendChoosesTheWorkerUnlessSomebodyElseHas(t *testing.T) {
	r := onSockets(t)
	f := r.frontend([]*worker{r.worker(ok), r.worker(ok)}, "chat")
	equal(t, "the worker, which is not known", r.post(chatPath, hello).is(t, 200).worker(), "")
	equal(t, "the body", f.last(t).body, hello)
	equal(t, "the worker", r.post(chatPath, `{"nvext":{"greed_sampling":true}}`, "X-Launcherd-Worker", "m/1").is(t, 200).worker(), "m/1")
	equal(t, "the other fields", gjson.Get(f.last(t).body, "[model,nvext.greed_sampling]").Raw, `["m",true]`)
	r.steerBy(&router{answer: fleet.Answer{Worker: replica(0)}})
	r.post(chatPath, hello).is(t, 200)
	r.steerBy(&router{})
	r.post(chatPath, hello).is(t, 200)
	equal(t, "pins", f.pins(), ",1,0,")
}

func TestDynamosRefusalsBecomeOurs(t *testing.T) {
	for _, c := range []struct {
		replies      []string
		status       int
		words, retry string
	}{
		{[]string{"chat-bad-temperature"}, 400, "Temperature must be between 0 and 2", ""},
		{[]string{"vllm-chat-too-long"}, 400, "maximum context length is 2048 tokens", ""},
		{[]string{"chat-unknown-model", "chat"}, 404, "does not serve /v1/chat/completions", ""},
		{[]string{"chat-overloaded-busy-threshold"}, 429, "over Dynamo's limits", "1"},
		{[]string{"chat-overloaded-as-429"}, 429, "over Dynamo's limits", "1"},
		{[]string{"chat-no-worker-ever"}, 503, "try again", "1"},
		{[]string{"chat-worker-killed"}, 503, "try again", "1"},
	} {
		inVirtualTime(t, func(t *testing.T, r *rig) {
			r.frontend([]*worker{r.worker(ok)}, c.replies...)
			equal(t, "Retry-After", r.post(chatPath, hello).refuses(t, c.status, c.words).header.Get("Retry-After"), c.retry)
			equal(t, "in flight", r.models[0].Gate.Usage().InFlight, 0)
		})
	}
}

func TestAFailureBehindAFrontendIsHeldOnlyAgainstAWorkerThatIsDown(t *testing.T) {
	inVirtualTime(t, func(t *testing.T, r *rig) {
		f := r.frontend([]*worker{r.worker(ok)}, "chat-worker-killed", "chat-worker-killed", "chat")
		r.post(chatPath, hello).is(t, 200)
		equal(t, "pins", f.pins(), ",0,0")
	})
	inVirtualTime(t, func(t *testing.T, r *rig) {
		f := r.frontend([]*worker{absent(), absent(), r.worker(ok)}, "chat-worker-killed")
		r.post(chatPath, hello).refuses(t, 502, "two workers")
		equal(t, "pins", f.pins(), ",1")
	})
}

func TestAFrontendsOwnFailureIsRetriedOnceUnlessTheDeploymentHasChanged(t *testing.T) {
	inVirtualTime(t, func(t *testing.T, r *rig) {
		f := r.worker(func(w http.ResponseWriter, _ *http.Request) {
			time.Sleep(time.Second)
			http.Error(w, `{"message":"Failed to generate completions","code":500}`, http.StatusInternalServerError)
		})
		routes := routesTo(f)
		routes.Serving[0].Behind = fleet.Behind{Frontend: true, Instance: instance(0)}
		r.add(fleet.Model{Name: "m", Dynamo: &fleet.Dynamo{}}, routes)
		r.post(chatPath, hello).refuses(t, 500, "Failed to generate")
		equal(t, "pins", f.pins(), ",0")

		moved := r.start(t.Context(), hello)
		synctest.Wait()
		r.route(0, fleet.Routes{Serving: routesTo(f, r.worker(ok)).Serving[1:]})
		(<-moved).is(t, 200)
	})
}

func TestAStreamThatAFrontendBreaksMovesOnlyBeforeItsFirstToken(t *testing.T) {
	inVirtualTime(t, func(t *testing.T, r *rig) {
		f := r.frontend([]*worker{r.worker(ok)}, "chat-stream-worker-killed")
		equal(t, "the stream", r.post(chatPath, hello).is(t, 200).body, captured(t, "dynamo/chat-stream-worker-killed").body)
		equal(t, "requests", len(f.requests()), 1)
	})
	inVirtualTime(t, func(t *testing.T, r *rig) {
		f := r.frontend([]*worker{r.worker(ok)}, "chat-stream-never-begun", "chat-stream")
		equal(t, "the stream", r.post(chatPath, hello).is(t, 200).body, captured(t, "dynamo/chat-stream").body)
		equal(t, "requests", len(f.requests()), 2)
	})
}

func TestOnlyAClientsPinOutlastsAFrontendThatCannotFindTheWorker(t *testing.T) {
	r := onSockets(t)
	f := r.frontend([]*worker{r.worker(ok)}, "chat-pinned-unknown-worker")
	r.post(chatPath, hello, "X-Launcherd-Worker", "m/0").refuses(t, 400, "Invalid request")
	r.steerBy(&router{answer: fleet.Answer{Worker: replica(0)}})
	r.post(chatPath, hello).refuses(t, 400, "Invalid request")
	equal(t, "pins", f.pins(), strings.Repeat("0,", 16)+"null")
}

func TestDynamosOwnWaysToAWorkerOrAPriorityNeedTheKeysLeave(t *testing.T) {
	r := onSockets(t)
	f := r.frontend([]*worker{r.worker(ok)}, "chat")
	r.withKeys(fleet.Key{Name: "plain"}, fleet.Key{Name: "trusted", MayPinWorker: true, MayRaisePriority: true})
	for _, c := range [][]string{
		{hello, "x-dynamo-worker-instance-id", "1"}, {hello, "x-prefill-instance-id", "1"},
		{`{"nvext":{"backend_instance_id":1}}`}, {`{"nvext":{"decode\u005fworker_id":1}}`}, {`{"nvext":{"agent_hints":{"priority":9}}}`},
	} {
		r.post(chatPath, c[0], as("plain", c[1:]...)...).refuses(t, 403, "allow list")
		r.post(chatPath, c[0], as("trusted", c[1:]...)...).is(t, 200)
	}
	for name, want := range map[string]string{"plain": "", "trusted": "9"} {
		for _, header := range []string{"X-Dynamo-Request-Priority", "X-Dynamo-Meta-Policy-Class"} {
			r.post(chatPath, hello, as(name, header, "9")...).is(t, 200)
			equal(t, name+": "+header, f.last(t).header.Get(header), want)
		}
	}
}
