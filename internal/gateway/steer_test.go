package gateway_test

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"

	"launcherd/internal/expect"
	"launcherd/internal/fleet"
)

// A router remembers its questions, which also show what the gate was told.
type router struct {
	needs  fleet.Needs
	answer fleet.Answer

	mu    sync.Mutex
	asked []fleet.Question
}

func (p *router) Needs() fleet.Needs { return p.needs }

func (p *router) Route(_ context.Context, q fleet.Question) fleet.Answer {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.asked = append(p.asked, q)
	return p.answer
}

func (p *router) questions() []fleet.Question {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Clone(p.asked)
}

func (p *router) last() fleet.Question { return p.questions()[len(p.questions())-1] }

// steerBy gives the first model a router.
func (r *rig) steerBy(p *router) *router {
	r.models[0].Router = p
	r.gateway.SetModels(r.models)
	return p
}

func replica(n int) fleet.Attempt {
	return fleet.Attempt{Worker: fleet.WorkerID{Model: "m", Replica: n}, Number: 1}
}

func (got reply) worker() string { return got.header.Get("X-Launcherd-Worker") }

func TestRouterChoosesTheWorkerUnlessItNamesNoneThatServes(t *testing.T) {
	r := onSockets(t)
	chosen := r.worker(ok)
	r.serve(r.worker(ok), chosen, r.worker(ok))
	p := r.steerBy(&router{answer: fleet.Answer{Worker: replica(1)}})
	for range 5 {
		equal(t, "worker", r.post(chatPath, hello).is(t, 200).worker(), "m/1")
	}
	equal(t, "requests at it", len(chosen.requests()), 5)
	equal(t, "candidates", len(p.last().Candidates), 3)

	equal(t, "a pinned request's worker", r.post(chatPath, hello, "X-Launcherd-Worker", "m/2").worker(), "m/2")
	equal(t, "questions", len(p.questions()), 5)
	for _, answer := range []fleet.Answer{{}, {Worker: replica(9)}} {
		r.steerBy(&router{answer: answer})
		r.post(chatPath, hello).is(t, 200)
	}
}

func TestRouterIsAskedAgainAfterAMove(t *testing.T) {
	r := onSockets(t)
	r.serve(r.worker(ok), r.worker(crash))
	p := r.steerBy(&router{needs: fleet.Needs{Prompt: true}, answer: fleet.Answer{Worker: replica(1)}})
	equal(t, "worker", r.post(chatPath, hello).is(t, 200).worker(), "m/0")
	equal(t, "questions", len(p.questions()), 2)
	equal(t, "candidates", len(p.last().Candidates), 1)
	equal(t, "prompt", string(p.last().Prompt), `{"messages":[{"role":"user","content":"hello"}]}`)
}

func TestRoutersRefusalIsABoundedErrorAndFreesThePlace(t *testing.T) {
	r := onSockets(t)
	w := r.worker(ok)
	r.serve(w)
	r.steerBy(&router{answer: fleet.Answer{Status: 429, Message: "not now" + strings.Repeat("!", 1<<20)}})
	got := r.post(chatPath, hello).refuses(t, 429, "not now")
	equal(t, "length", len(got.json("error.message")), 1000)
	equal(t, "Retry-After", got.header.Get("Retry-After"), "1")
	equal(t, "in flight", r.metric(`in_flight_requests{model="m"}`), 0)
	equal(t, "requests at the worker", len(w.requests()), 0)
}

func TestRouterIsToldWhatItNeedsButNeverACredential(t *testing.T) {
	r := onSockets(t)
	r.add(fleet.Model{Name: "m", Stages: []fleet.Stage{{Name: "s"}}}, routesTo(r.worker(ok)))
	r.withKeys(fleet.Key{Name: "a"})
	p := r.steerBy(&router{needs: fleet.Needs{Headers: []string{"x-chat", "X-Absent", "authorization", "X-Api-Key", "Api-Key", "Cookie", "Proxy-Authorization"}}})
	r.post(chatPath, `{"model":"m:s","messages":[]}`, as("a",
		"X-Chat", "7\xff", "X-Other", "x", "X-Api-Key", "x", "Api-Key", "x", "Cookie", "x", "Proxy-Authorization", "x")...).is(t, 200)
	q := p.last()
	equal(t, "question", fmt.Sprintf("%s %s %s %v %q", q.Model, q.Stage, q.Key, q.Headers, q.Prompt), "m s a map[X-Chat:7\uFFFD] \"\"")
}

func TestGateIsToldWhatEveryRouteCosts(t *testing.T) {
	r := onSockets(t)
	r.serve(r.worker(ok), r.worker(ok))
	p := r.steerBy(new(router))
	text := `"` + strings.Repeat("word ", 200) + `"`
	turn := `[{"role":"user","content":` + text + `}]`
	for _, c := range []struct {
		paths, fields string
		cost          int
	}{
		{chatPath, `"n":3,"messages":` + turn, 3},
		{chatPath + "/batch", `"messages":[` + turn + `,[]]`, 2},
		{"/v1/completions", `"n":2,"prompt":[` + text + `,""]`, 4},
		{"/v1/responses", `"instructions":` + text, 1},
		{"/v1/messages", `"system":` + text, 1},
		{"/v1/embeddings /pooling /classify", `"input":[` + text + `,"",""]`, 3},
		{"/v1/score /score /v1/rerank /v2/rerank /rerank", `"query":"","documents":[` + text + `,""]`, 2},
	} {
		for path := range strings.FieldsSeq(c.paths) {
			r.post(path, `{"stream":true,`+c.fields+`}`).is(t, 200)
			got := p.last().Request
			if got.Cost != c.cost || got.Tokens < 250 || got.Tokens > 260 || len(got.Prefix) < 3 || !got.Streams {
				t.Errorf("%s: got %+v", path, got)
			}
		}
	}
	r.post("/v1/audio/translations", formField("n", "4")+upload("m", "RIFF"), "Content-Type", uploadType).is(t, 200)
	equal(t, "an upload's cost", p.last().Request.Cost, 4)
}

func TestPromptIsHashedOnlyWhereThatCanChooseAWorker(t *testing.T) {
	body := `{"prompt":"` + strings.Repeat("x", 1024) + `"}`
	for _, c := range []struct {
		policy           fleet.Policy
		replicas, blocks int
	}{{fleet.CacheAware, 2, 4}, {fleet.CacheAware, fleet.Fill, 4}, {fleet.CacheAware, 1, 0}, {fleet.LeastLoaded, 2, 0}} {
		inVirtualTime(t, func(t *testing.T, r *rig) {
			r.limits.Policy = fleet.CacheAware
			workers := []*worker{r.worker(ok), r.worker(ok)}
			gate := r.add(fleet.Model{Name: "m", Replicas: c.replicas, Limits: fleet.Limits{Policy: c.policy}}, routesTo(workers[0]))
			gate.SetRoutes(routesTo(workers...))
			r.post("/v1/completions", body).is(t, 200)
			synctest.Wait()

			r.route(0, routesTo(workers...))
			p := r.steerBy(new(router)) // to see what the gate learnt from the first
			r.post("/v1/completions", body).is(t, 200)
			cached := max(p.last().Candidates[0].Cached, p.last().Candidates[1].Cached)
			equal(t, fmt.Sprint("blocks known with ", c.policy, c.replicas), int(4*cached+0.5), c.blocks)
		})
	}
}

func TestTenantIsChargedForItsReplies(t *testing.T) {
	inVirtualTime(t, func(t *testing.T, r *rig) {
		r.limits.MaxConcurrency = 1
		next := make(chan struct{})
		w := r.worker(func(w http.ResponseWriter, r *http.Request) {
			<-next
			send(w, `{"usage":{"prompt_tokens":1,"completion_tokens":`+r.Header.Get("X-Tokens")+`}}`)
		})
		r.serve(w)
		for _, tokens := range []string{"5000", "5000", "5000", "1", "1", "1"} {
			r.start(t.Context(), hello, "X-Tokens", tokens, "X-Llm-D-Inference-Fairness-Id", tokens)
			synctest.Wait()
		}
		close(next)
		synctest.Wait()
		var order []string
		for _, seen := range w.requests() {
			order = append(order, seen.header.Get("X-Tokens"))
		}
		equal(t, "order", strings.Join(order, " "), "5000 1 1 1 5000 5000")
	})
}

func TestWorkerStopsCountingAsBusyWithAPromptAtItsFirstToken(t *testing.T) {
	const created, delta = "event: response.created\ndata: {}\n\n", "event: response.output_text.delta\ndata: {}\n\n"
	for events, want := range map[string]string{created: "m/1", created + delta: "m/0"} {
		inVirtualTime(t, func(t *testing.T, r *rig) {
			r.limits.Policy = fleet.CacheAware
			r.serve(r.worker(streams(events, hang)), r.worker(streams(created+delta, hang)))
			open := func(worker, input string) string {
				body := `{"stream":true,"input":"` + input + `"}`
				response, err := r.client.Do(r.request(t.Context(), http.MethodPost, responsesPath, body, "X-Launcherd-Worker", worker))
				expect.OK(t, err)
				t.Cleanup(func() { response.Body.Close() })
				synctest.Wait()
				return response.Header.Get("X-Launcherd-Worker")
			}
			open("m/0", strings.Repeat("long ", 10_000))
			open("m/1", "a")
			open("m/1", "b")
			equal(t, "worker", open("", "c"), want)
		})
	}
}
