package gateway_test

import (
	"context"
	"crypto/sha256"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"launcherd/internal/fleet"
)

// withKeys requires the given keys. The secret of each is its name with "sk-" before it.
func (r *rig) withKeys(keys ...fleet.Key) {
	for i := range keys {
		keys[i].Digest = sha256.Sum256([]byte("sk-" + keys[i].Name))
	}
	r.gateway.SetAccess(fleet.Access{Keys: keys, Objectives: map[string]int{"urgent": 100, "batch": -100}, Origins: []string{"https://app.example"}})
}

// as returns the header for a key, followed by more.
func as(name string, more ...string) []string {
	return append([]string{"Authorization", "Bearer sk-" + name}, more...)
}

func (r *rig) getAs(name, path string) reply {
	return r.do(r.request(r.t.Context(), http.MethodGet, path, "", as(name)...))
}

func TestH2NothingReachesAWorkerWithoutAKey(t *testing.T) {
	r := onSockets(t)
	w := r.worker(ok)
	r.serve(w)
	r.withKeys(fleet.Key{Name: "a"})
	for _, path := range forwarded {
		got := r.do(r.requestFor(path)).refuses(t, 401, "no API key")
		equal(t, "challenge", got.header.Get("WWW-Authenticate"), "Bearer")
	}
	for _, path := range []string{"/invocations", "/sleep", "/collective_rpc", "/health/../sleep"} {
		r.post(path, hello).refuses(t, 401, "no API key")
		r.post(path, hello, as("a")...).refuses(t, 404, "no route")
	}
	for _, path := range []string{"/v1/models", "/v1/models/m", "/metrics", "/metrics/targets", "/v1/responses/resp_1"} {
		r.get(path).refuses(t, 401, "no API key")
	}
	r.post(chatPath, hello, "Origin", "https://app.example", "Access-Control-Request-Method", "POST").is(t, 401)
	readReply(r.raw(head(1<<20))).refuses(t, 401, "no API key") // with none of its body sent
	equal(t, "requests at the worker", len(w.requests()), 0)

	r.get("/health").is(t, 200)
	equal(t, "what a stranger is told", r.get("/ready").is(t, 200).json("[ready,models]"), "[true,[]]")
}

func TestH3KeyIsTakenFromEitherHeaderAndGoesNoFurther(t *testing.T) {
	r := onSockets(t)
	w := r.worker(ok)
	r.serve(w)
	r.withKeys(fleet.Key{Name: "a"}, fleet.Key{Name: "b"})
	for _, headers := range [][]string{
		{"X-Api-Key", "sk-a"}, as("b"), {"Authorization", "bearer  sk-a"},
		as("placeholder", "X-Api-Key", "sk-a"), as("a", "X-Api-Key", "placeholder"),
	} {
		r.post("/v1/messages", hello, headers...).is(t, 200)
		equal(t, "a secret reached the worker", strings.Contains(fmt.Sprint(w.last(t).header), "sk-"), false)
	}
	for _, headers := range [][]string{as("c"), as("aa"), as(""), {"Authorization", "Basic sk-a"}, {"Authorization", "Bearer"}} {
		got := r.post("/v1/messages", hello, headers...).refuses(t, 401, "API key")
		equal(t, "types", got.json("[type,error.type]"), `["error","authentication_error"]`)
		equal(t, "a secret was echoed", strings.Contains(got.body, "sk-"), false)
	}
}

func TestKeySeesAndUsesOnlyItsModels(t *testing.T) {
	r := onSockets(t)
	mine, other := r.worker(ok), r.worker(ok)
	for name, w := range map[string]*worker{"m": mine, "hidden": other} {
		r.add(fleet.Model{
			Name: name, Source: "org/" + name, Aliases: []string{name + "-alias"},
			Flags: fleet.Flags{LoRAs: []string{name + "-lora"}}, Stages: []fleet.Stage{{Name: "s"}},
		}, routesTo(w))
	}
	r.withKeys(fleet.Key{Name: "a", Models: []string{"m"}}, fleet.Key{Name: "all"})
	for _, form := range []string{"%s", "org/%s", "%s-alias", "%s-lora", "%s:s", "%s-lora:s"} {
		r.post(chatPath, fmt.Sprintf(`{"model":"`+form+`"}`, "m"), as("a")...).is(t, 200)
		r.post(chatPath, fmt.Sprintf(`{"model":"`+form+`"}`, "hidden"), as("a")...).refuses(t, 404, "there is no model")
		r.getAs("a", "/v1/models/"+fmt.Sprintf(form, "hidden")).is(t, 404)
	}
	r.post(chatPath, `{"model":"hidden:x"}`, as("a")...).refuses(t, 404, "there is no model")
	r.post(chatPath, `{}`, as("a")...).is(t, 200)
	r.post(chatPath, `{}`, as("all")...).refuses(t, 400, "hidden")
	equal(t, "requests at the other model", len(other.requests()), 0)

	for _, got := range []reply{r.getAs("a", "/v1/models"), r.getAs("a", "/ready"), r.getAs("a", "/v1/models/nope")} {
		if strings.Contains(got.body, "hidden") || !strings.Contains(got.body, `"m"`) && !strings.Contains(got.body, "m-alias") {
			t.Errorf("got %s, want word of m alone", got.body)
		}
	}
	for _, path := range []string{"/metrics", "/metrics/targets"} {
		r.getAs("a", path).refuses(t, 403, "every model")
		r.getAs("all", path).is(t, 200)
	}
}

func TestKeysLimitHoldsAcrossChangesOfAccess(t *testing.T) {
	inVirtualTime(t, func(t *testing.T, r *rig) {
		r.serve(r.worker(hang))
		r.withKeys(fleet.Key{Name: "a", MaxConcurrency: 2})
		ctx, leave := context.WithCancel(t.Context())
		r.start(ctx, hello, as("a")...)
		r.start(t.Context(), hello, as("a")...)
		synctest.Wait()
		r.withKeys(fleet.Key{Name: "b"})
		r.post(chatPath, hello, as("a")...).is(t, 401)
		r.withKeys(fleet.Key{Name: "a", MaxConcurrency: 2, Priority: 3})

		got := r.post(chatPath, hello, as("a")...).refuses(t, 429, "max_concurrency")
		equal(t, "Retry-After", got.header.Get("Retry-After"), "1")
		r.getAs("a", "/v1/models").is(t, 200)
		leave()
		synctest.Wait()
		equal(t, "usage", r.gateway.KeyUsage()[0], fleet.KeyUsage{Name: "a", Priority: 3, InFlight: 1, Requests: 2})
		r.start(t.Context(), hello, as("a")...)
		synctest.Wait()
		equal(t, "in flight", r.gateway.KeyUsage()[0].InFlight, 2)
	})
}

func TestKeysPlaceIsFreeByTheEndOfEveryReply(t *testing.T) {
	for _, answer := range []http.HandlerFunc{ok, crash, streams(token+done, hang), streams(token, crash)} {
		inVirtualTime(t, func(t *testing.T, r *rig) {
			r.serve(r.worker(answer), r.worker(answer))
			r.withKeys(fleet.Key{Name: "a", MaxConcurrency: 1})
			for _, body := range []string{hello, "{", `{"model":"nope"}`} {
				r.start(t.Context(), body, as("a")...)
				synctest.Wait()
				equal(t, "in flight", r.gateway.KeyUsage()[0].InFlight, 0)
			}
		})
	}
}

func TestKeysRequestsAndTokensAreCounted(t *testing.T) {
	inVirtualTime(t, func(t *testing.T, r *rig) {
		r.serve(r.worker(replays(captured(t, "chat"), 1<<20)))
		r.withKeys(fleet.Key{Name: "a"}, fleet.Key{Name: "b"})
		for range 2 {
			r.post(chatPath, hello, as("a")...).is(t, 200)
		}
		synctest.Wait()
		page := r.getAs("b", "/metrics").body
		for _, line := range []string{
			`requests_total{key="a"} 2`, `requests_total{key="b"} 0`,
			`tokens_total{key="a",kind="prompt"} 66`, `tokens_total{key="a",kind="completion"} 32`,
		} {
			equal(t, line, strings.Contains(page, "\nlauncherd_key_"+line+"\n"), true)
		}
	})
}

func TestRefusalsGiveLLMDsReason(t *testing.T) {
	inVirtualTime(t, func(t *testing.T, r *rig) {
		reason := func(got reply) string { return got.header.Get("x-llm-d-request-dropped-reason") }
		r.limits.MaxConcurrency, r.limits.QueueRequests, r.limits.QueueWait = 1, 1, time.Second
		gate := r.serve(r.worker(hang))
		r.start(t.Context(), hello)
		synctest.Wait()
		waiting := r.start(t.Context(), hello)
		synctest.Wait()
		equal(t, "full queue", reason(r.post(chatPath, hello).is(t, 429)), "rejected-saturated")
		equal(t, "long wait", reason((<-waiting).is(t, 429)), "rejected-ttl-expired")
		equal(t, "a mistake", reason(r.post(chatPath, "{").is(t, 400)), "")
		r.route(0, fleet.Routes{})
		equal(t, "no workers", reason(r.post(chatPath, hello).is(t, 503)), "rejected-no-endpoints")
		gate.Close()
		equal(t, "shutdown", reason(r.post(chatPath, hello).is(t, 503)), "rejected-shutting-down")
	})
}

func TestE11ListedOriginsGetOneAllowOriginAndOthersNone(t *testing.T) {
	const app, asked = "https://app.example", "authorization,content-type,x-stainless-os"
	r := onSockets(t)
	r.serve(r.worker(func(w http.ResponseWriter, _ *http.Request) { w.Header().Set("Access-Control-Allow-Origin", "*") }))
	r.withKeys(fleet.Key{Name: "a"})
	preflight := func(origin string) reply {
		return r.do(r.request(t.Context(), http.MethodOptions, chatPath, "",
			"Origin", origin, "Access-Control-Request-Method", "POST", "Access-Control-Request-Headers", asked))
	}
	equal(t, "allowed headers", preflight(app).is(t, 204).header.Get("Access-Control-Allow-Headers"), asked)
	preflight(app+".evil").refuses(t, 403, "gateway.cors_origins")
	for origin, want := range map[string]string{app: app, app + ".evil": "", "null": "", "": ""} {
		for _, got := range []reply{
			preflight(origin),
			r.post(chatPath, hello, as("a", "Origin", origin)...).is(t, 200),
			r.post(chatPath, "{", as("a", "Origin", origin)...).is(t, 400),
			r.post(chatPath, hello, "Origin", origin).is(t, 401),
		} {
			equal(t, "allowed origin", strings.Join(got.header.Values("Access-Control-Allow-Origin"), ","), want)
			equal(t, "Vary", got.header.Get("Vary"), "Origin")
			equal(t, "Retry-After can be read", strings.Contains(got.header.Get("Access-Control-Expose-Headers"), "Retry-After"), want != "")
		}
	}
	r.gateway.SetAccess(fleet.Access{Origins: []string{"*"}})
	equal(t, "with any allowed", preflight("http://other").is(t, 204).header.Get("Access-Control-Allow-Origin"), "http://other")
}
