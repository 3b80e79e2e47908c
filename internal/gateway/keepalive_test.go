package gateway_test

import (
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"launcherd/internal/fleet"
)

// after sends text once some seconds have passed.
func after(seconds time.Duration, text string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		select {
		case <-time.After(seconds * time.Second):
			send(w, text)
		case <-r.Context().Done():
		}
	}
}

func TestF7SilenceBeforeTheFirstTokenIsFilledWithComments(t *testing.T) {
	const created, completed = "event: response.created\ndata: {}\n\n", "event: response.completed\ndata: {}\n\n"
	for _, c := range []struct {
		path   string
		answer http.HandlerFunc
		want   string
	}{
		{chatPath, streams("", after(40, token+done)), keepAlive + keepAlive + token + done},
		{chatPath, streams("", after(14, token+done)), token + done},
		{chatPath, streams(token[:9], after(40, token[9:]+done)), keepAlive + keepAlive + token + done},
		{chatPath, streams("", after(10, ": own\n\n"), after(10, token+done)), ": own\n\n" + token + done},
		{responsesPath, streams(created, after(20, completed)), created + keepAlive + completed},
	} {
		inVirtualTime(t, func(t *testing.T, r *rig) {
			r.serve(r.worker(c.answer))
			got := r.post(c.path, hello).is(t, 200)
			equal(t, "stream", got.body, c.want)
			equal(t, "Content-Type", got.header.Get("Content-Type"), "text/event-stream; charset=utf-8")
		})
	}
}

func TestF7QueuedRequestStillGetsARealRefusal(t *testing.T) {
	inVirtualTime(t, func(t *testing.T, r *rig) {
		r.limits.MaxConcurrency, r.limits.QueueWait = 1, time.Minute
		r.serve(r.worker(streams("", hang)))
		r.start(t.Context(), hello)
		synctest.Wait()
		equal(t, "code", r.post(chatPath, `{"stream":true}`).is(t, 429).json("error.code"), "wait_expired")
	})
}

func TestF7RequestThatHasHadOnlyCommentsMovesAndIsKeptAliveMeanwhile(t *testing.T) {
	inVirtualTime(t, func(t *testing.T, r *rig) {
		r.serve(r.worker(streams("", after(20, ""), crash)))
		result := r.start(t.Context(), hello)
		time.Sleep(21 * time.Second)
		r.route(0, fleet.Routes{Coming: true})
		time.Sleep(time.Minute)
		next := routesTo(r.worker(streams(token + done)))
		next.Serving[0].Attempt.Number++
		r.route(0, next)
		equal(t, "stream", (<-result).is(t, 200).body, strings.Repeat(keepAlive, 1+4)+token+done)
	})
}
