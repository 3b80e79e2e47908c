package gateway_test

import (
	"context"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tidwall/gjson"

	"launcherd/internal/expect"
	"launcherd/internal/fleet"
	"launcherd/internal/gateway"
)

const traceID = "0af7651916cd43dd8448eb211c80319c"

var traceHeaders = []string{
	"Traceparent", "00-" + traceID + "-b7ad6b7169203331-01", "Tracestate", "congo=t61rcWkgMzE,rojo=00f0", "Baggage", "user=a%20b;p=1,tier=2",
	"B3", traceID + "-b7ad6b7169203331-1", "X-B3-Traceid", traceID, "X-B3-Spanid", "b7ad6b7169203331", "X-B3-Sampled", "1",
}

// logAccess turns the log on. The function that it returns waits for the next line.
func (r *rig) logAccess() (next func() string) {
	path := filepath.Join(r.t.TempDir(), "access.log")
	l, err := r.gateway.OpenAccessLog(path)
	expect.OK(r.t, err)
	r.gateway.SetAccessLog(l)
	seen := 0
	return func() string {
		r.t.Helper()
		var lines []string
		if !eventually(func() bool {
			text, _ := os.ReadFile(path)
			lines = strings.Split(string(text), "\n")
			return len(lines) > seen+1
		}) {
			r.t.Fatal("no line was written")
		}
		seen++
		return lines[seen-1]
	}
}

func fields(line, names string) string { return gjson.Get(line, "["+names+"]").Raw }

func TestTheAccessLogTellsWhoWaitedHowLongForWhat(t *testing.T) {
	inVirtualTime(t, func(t *testing.T, r *rig) {
		next := r.logAccess()
		r.withKeys(fleet.Key{Name: "team"})
		r.add(fleet.Model{Name: "m", Aliases: []string{"chat"}, Stages: []fleet.Stage{{Name: "brief"}}}, fleet.Routes{Coming: true})
		replied := r.start(t.Context(), `{"model":"chat:brief","messages":[]}`, as("team", append(traceHeaders, "X-Request-Id", "job-17")...)...)
		time.Sleep(2 * time.Second)
		r.route(0, routesTo(r.worker(crash), r.worker(streams("", func(w http.ResponseWriter, _ *http.Request) {
			time.Sleep(time.Second)
			send(w, token)
			time.Sleep(time.Second / 2)
			send(w, `data: {"choices":[],"usage":{"prompt_tokens":9,"completion_tokens":2}}`+"\n\n"+done)
		}))))
		(<-replied).is(t, 200)
		equal(t, "the line", next(), `{"version":1,"time":"2000-01-01T00:00:00.000Z","request_id":"job-17","trace_id":"`+traceID+`","client":"unix","key":"team",`+
			`"route":"/v1/chat/completions","model":"m","stage":"brief","worker":"m/1","moves":1,"status":200,`+
			`"queue_seconds":2.000000,"first_token_seconds":3.000000,"duration_seconds":3.500000,"prompt_tokens":9,"completion_tokens":2}`)
	})
}

func TestTheAccessLogTellsHowEachRequestEnded(t *testing.T) {
	for want, answer := range map[string]http.HandlerFunc{
		`[200,"m/0",true]`:                streams(token + done),
		`[200,"broken_reply","m/0",true]`: streams(token, crash),
		`[200,"engine_error","m/0",true]`: streams(token + `data: {"error":{"code":400}}` + "\n\n" + done),
		`[200,"client_left","m/0",true]`:  streams(token, hang),
		`[499,"client_left","m/0"]`:       hang,
		`[400,"m/0"]`:                     replays(captured(t, "error-400-prompt-too-long"), 1<<20),
		`[429,"queue_full"]`:              nil,
	} {
		inVirtualTime(t, func(t *testing.T, r *rig) {
			next := r.logAccess()
			if answer == nil {
				r.limits.QueueBytes = 1
				r.add(fleet.Model{Name: "m"}, fleet.Routes{Coming: true})
			} else {
				r.serve(r.worker(answer))
			}
			ctx, leave := context.WithCancel(t.Context())
			r.start(ctx, hello)
			synctest.Wait()
			leave()
			equal(t, "the ending", fields(next(), "status,error,worker,tokens_estimated"), want)
		})
	}
}

func TestTheAccessLogHasRefusalsAndNoneOfTheirText(t *testing.T) {
	r := onSockets(t)
	next := r.logAccess()
	r.withKeys(fleet.Key{Name: "team"})
	r.serve(r.worker(ok))
	private := as("team", "Traceparent", "private", "X-Forwarded-For", "private", "User-Agent", "private", "X-Request-Id", `"`+strings.Repeat("x", 5000))
	for _, c := range []struct{ method, path, body, secret, want string }{
		{"POST", chatPath + "?private", `{"messages":"private"}`, "sk-team", `["team","/v1/chat/completions","m",200]`},
		{"POST", chatPath, hello, "private", `["/v1/chat/completions",401,"invalid_api_key"]`},
		{"POST", chatPath, `{"model":"private"}`, "sk-team", `["team","/v1/chat/completions",404,"model_not_found"]`},
		{"POST", chatPath, `private`, "sk-team", `["team","/v1/chat/completions",400,"invalid_body"]`},
		{"POST", "/private", hello, "sk-team", `["team","unknown",404,"unknown_route"]`},
		{"private", chatPath, hello, "sk-team", `["team","/v1/chat/completions",405,"method_not_allowed"]`},
		{"GET", "/v1/models/private", "", "sk-team", `["team","/v1/models/{id}",404,"model_not_found"]`},
		{"GET", "/metrics", "", "sk-team", `["team","/metrics",200]`},
	} {
		r.do(r.request(t.Context(), c.method, c.path, c.body, append(private, "Authorization", "Bearer "+c.secret)...))
		line := next()
		equal(t, "the line", fields(line, "key,route,model,status,error"), c.want)
		equal(t, "the caller", fields(line, "client,request_id"), `["127.0.0.1","_`+strings.Repeat("x", 63)+`"]`)
		if strings.Contains(line, "private") || strings.Contains(line, "sk-") {
			t.Errorf("the client's text is in %s", line)
		}
	}
}

// An unchangedPage has only files that the browser has already.
type unchangedPage struct{ gateway.Page }

func (unchangedPage) ServeFile(w http.ResponseWriter, _ *http.Request, _ string) bool {
	w.WriteHeader(http.StatusNotModified)
	return true
}

func TestTheAccessLogHasTheStatusThatThePageSent(t *testing.T) {
	r := onSockets(t, func(g *gateway.Gateway) { g.SetPage(unchangedPage{}) })
	next := r.logAccess()
	r.get(fleet.PagePath+"page.js").is(t, 304)
	equal(t, "the status", fields(next(), "status"), "[304]")
}

func TestTheNameOfAClientsSocketIsNotLogged(t *testing.T) {
	r := onSockets(t).asDaemon()
	next := r.logAccess()
	conn, err := net.DialUnix("unix", &net.UnixAddr{Name: r.address.Addr + "-private:1"}, &net.UnixAddr{Name: r.address.Addr})
	expect.OK(t, err)
	defer conn.Close()
	send(conn, head(0))
	equal(t, "the client", fields(next(), "client"), `["unix"]`)
}

func TestFirstTokenIsTimedPastTheEventsThatComeBeforeIt(t *testing.T) {
	inVirtualTime(t, func(t *testing.T, r *rig) {
		r.serve(r.worker(streams("event: response.created\ndata: {}\n\n", func(w http.ResponseWriter, _ *http.Request) {
			time.Sleep(3 * time.Second)
			send(w, "event: response.output_text.delta\ndata: {}\n\nevent: response.completed\ndata: {}\n\n")
		})))
		r.post("/v1/responses", `{"input":"hello"}`).is(t, 200)
		equal(t, "seconds", r.metric(`time_to_first_token_seconds_sum{model="m"}`), 3)
	})
}

func TestTraceHeadersReachEveryWorkerThatIsTried(t *testing.T) {
	for name, serve := range map[string]func(*rig) []*worker{
		"vLLM": func(r *rig) []*worker {
			workers := []*worker{r.worker(crash), r.worker(ok)}
			r.serve(workers...)
			return workers
		},
		"Dynamo": func(r *rig) []*worker {
			return []*worker{r.frontend([]*worker{absent(), r.worker(ok)}, "chat-worker-killed", "chat")}
		},
	} {
		inVirtualTime(t, func(t *testing.T, r *rig) {
			r.withKeys(fleet.Key{Name: "plain"})
			workers, tries := serve(r), 0
			r.post(chatPath, hello, as("plain", traceHeaders...)...).is(t, 200)
			for _, w := range workers {
				for _, got := range w.requests() {
					tries++
					for pair := range slices.Chunk(traceHeaders, 2) {
						equal(t, name+": "+pair[0], strings.Join(got.header[pair[0]], "|"), pair[1])
					}
				}
			}
			equal(t, name+": tries", tries, 2)
		})
	}
}
