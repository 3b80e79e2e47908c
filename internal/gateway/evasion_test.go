package gateway_test

import (
	"net/http"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/tidwall/gjson"

	"launcherd/internal/fleet"
)

func TestTokensPackedInFewEventsAreStillCounted(t *testing.T) {
	text := `"` + strings.Repeat("word", 1000) + `"`
	for _, event := range []string{`{"delta":{"content":` + text + `},"logprobs":` + text + `}`, `{"text":` + text + `,"logprobs":null}`} {
		r := onSockets(t)
		r.serve(r.worker(streams(`data: {"choices":[` + event + "]}\n\n" + done)))
		r.post(chatPath, `{"stream_interval":1000}`).is(t, 200)
		r.reaches(`requests_total{code="200",model="m",route="/v1/chat/completions"}`, 1)
		if got := r.metric(`tokens_total{kind="completion",model="m",source="estimated"}`); got < 1000 || got > 1001 {
			t.Errorf("%.20s counted as %v tokens", event, got)
		}
	}
}

func TestUsageThatACallerPlantsIsNotBelieved(t *testing.T) {
	const echo = `{"tools":[{"parameters":{"usage":{"input_tokens":1,"output_tokens":1}}}],"usage":null}`
	for _, answer := range []http.HandlerFunc{
		streams("event: response.created\ndata: "+strings.Replace(echo, `,"usage":null`, "", 1)+"\n\n", crash),
		replays(reply{status: 200, body: echo}, 1<<20),
	} {
		r := onSockets(t)
		r.serve(r.worker(answer))
		r.post(responsesPath, sized(4000))
		r.reaches(`tokens_total{kind="prompt",model="m",source="estimated"}`, 1000)
	}
}

func TestBackgroundResponseNeedsAKeyThatMayRaisePriority(t *testing.T) {
	r := onSockets(t)
	r.serveStore(r.worker(ok))
	for _, value := range []string{`true`, `"yes"`, `1`} {
		r.post(responsesPath, `{"background":`+value+`}`, as("other")...).refuses(t, 403, "background")
	}
	r.post(responsesPath, `{"background":false}`, as("other")...).is(t, 200)
	r.post(responsesPath, `{"background":true}`, as("trusted")...).is(t, 200)
}

func TestCancelDoesNotWaitForAPlace(t *testing.T) {
	inVirtualTime(t, func(t *testing.T, r *rig) {
		r.limits.MaxConcurrency, r.limits.QueueRequests = 1, 0
		w := r.worker(func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path == responsesPath {
				hang(w, r)
			}
		})
		r.serveStore(w)
		go r.post(responsesPath, `{}`, as("other")...)
		synctest.Wait()
		r.post(responsesPath+"/"+w.responseID(t)+"/cancel", "", as("other")...).is(t, 200)
	})
}

func TestUploadHasOnlyTheBoundaryThatTheEngineSees(t *testing.T) {
	r := onSockets(t)
	r.serve(r.worker(ok))
	r.post("/v1/audio/transcriptions", upload("m", "RIFF"), "Content-Type", `multipart/form-data; boundary=A; Boundary*=utf-8''x%20y`).refuses(t, 400, "boundary*")
}

func TestSchemasAreNeverMerged(t *testing.T) {
	const stages, callers = `{"schema":{"required":["verdict"]}}`, `{"schema":{"title":"city"}}`
	r := onSockets(t)
	w := r.worker(ok)
	fields := []byte(`{"response_format":` + stages + `}`)
	r.add(fleet.Model{Name: "m", Stages: []fleet.Stage{{Name: "soft", Defaults: fields}, {Name: "hard", Forced: fields}}}, routesTo(w))
	for _, c := range [][3]string{{"soft", callers, callers}, {"soft", "null", stages}, {"hard", callers, stages}} {
		r.post(chatPath, `{"model":"m:`+c[0]+`","response_format":`+c[1]+`}`).is(t, 200)
		equal(t, c[0], gjson.Get(w.last(t).body, "response_format").Raw, c[2])
	}
}

func TestForcedPriorityOutranksTheHeader(t *testing.T) {
	r := onSockets(t)
	w := r.worker(ok)
	r.add(fleet.Model{Name: "m", Stages: []fleet.Stage{{Name: "s", Forced: []byte(`{"priority":5}`)}}}, routesTo(w))
	p := r.steerBy(new(router))
	r.post(chatPath, `{"model":"m:s"}`, vllmOrder, "0").is(t, 200)
	equal(t, "priority", p.last().Request.Priority, -5)
	equal(t, "header", w.last(t).header.Get(vllmOrder), "")
}

func TestPromptIsHashedForHeadroomUnderAnyPolicy(t *testing.T) {
	inVirtualTime(t, func(t *testing.T, r *rig) {
		body := `{"prompt":"` + strings.Repeat("x", 1024) + `"}`
		r.limits.Policy, r.limits.Headroom = fleet.LeastLoaded, 0.2
		r.add(fleet.Model{Name: "m", Limits: r.limits}, routesTo(r.worker(ok), r.worker(ok)))
		r.post("/v1/completions", body).is(t, 200)
		p := r.steerBy(new(router)) // to see what the gate learnt from the first
		r.post("/v1/completions", body).is(t, 200)
		if candidates := p.last().Candidates; max(candidates[0].Cached, candidates[1].Cached) == 0 {
			t.Error("no worker is known to hold the prompt")
		}
	})
}
