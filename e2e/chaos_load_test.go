package e2e

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"launcherd/internal/api"
)

// chaosReply is how every simulator's reply begins, at a word for each token.
var chaosReply = strings.Fields("This is a simulated reply from enginesim, which runs no model and needs no GPU.")

// The endings of a request, apart from the errors that have a status.
const (
	endedWhole  = "whole"
	endedLeft   = "left by its client"
	endedEvent  = "failed: an error event"
	endedBroken = "failed: an unstreamed reply broke off"
	endedKilled = "failed: its daemon was killed"
)

// A chaosLoad is clients that judge the end of each request.
type chaosLoad struct {
	t         testing.TB
	endpoints []string
	limit     time.Duration // by which a request must have ended

	killsBegun, killsEnded atomic.Int64 // of daemons

	clients sync.WaitGroup
	enough  atomic.Bool
	mu      sync.Mutex
	endings map[string]int
}

func newChaosLoad(n *node) *chaosLoad {
	return &chaosLoad{t: n.t, endpoints: n.status().Endpoints, limit: n.patience, endings: map[string]int{}}
}

func (l *chaosLoad) start(seed uint64) {
	l.enough.Store(false)
	for i, model := range strings.Split("aaaabbbbcd", "") {
		l.clients.Go(func() { l.client(rand.New(rand.NewPCG(seed, uint64(i))), l.endpoints[i%2], model, i%4 < 2) })
	}
}

func (l *chaosLoad) stop() {
	l.enough.Store(true)
	l.clients.Wait()
}

func (l *chaosLoad) client(random *rand.Rand, endpoint, model string, keepAlive bool) {
	client := api.GatewayClient(endpoint)
	client.Transport.(*http.Transport).DisableKeepAlives = !keepAlive
	defer client.CloseIdleConnections()
	// A connection that is kept alive dates from the request before, or was good then.
	for earlierKills := l.killsEnded.Load(); !l.enough.Load(); {
		q := question{model: model, tokens: 1 + random.IntN(len(chaosReply)), stream: random.IntN(3) > 0, session: random.Uint64()}
		patience, leaves := l.limit, random.IntN(10) == 0
		if leaves {
			patience = time.Duration(random.IntN(200)) * time.Millisecond
		}
		kills, began := l.killsEnded.Load(), time.Now()
		r := q.ask(client, endpoint, patience)
		ending, acceptable := q.judge(r)
		switch late := errors.Is(r.err, context.DeadlineExceeded) || errors.Is(r.err, context.Canceled); {
		case acceptable && !late:
		case late && leaves:
			ending = endedLeft
		case r.err != nil && !late && l.killsBegun.Load() > earlierKills:
			ending = endedKilled
		default:
			l.t.Errorf("%+v to %s, from %s to %s, ended neither whole nor with a fitting error: %d %v\n%v\n%s",
				q, endpoint, began.Format("15:04:05.000"), time.Now().Format("15:04:05.000"), r.status, r.err, r.header, r.body)
			return
		}
		l.mu.Lock()
		l.endings[ending]++
		l.mu.Unlock()
		if earlierKills = kills; ending != endedWhole {
			time.Sleep(50 * time.Millisecond) // or refusals would be all the load
		}
	}
}

type question struct {
	model   string
	tokens  int
	stream  bool
	session uint64
}

func (q question) ask(client *http.Client, endpoint string, patience time.Duration) reply {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	body := fmt.Sprintf(`{"model":%q,"prompt":"%d","max_tokens":%d,"stream":%t}`, q.model, q.session, q.tokens, q.stream)
	// With a body that cannot be read twice, the client hides no failure by a retry.
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, api.BaseURL(endpoint)+"/v1/completions", io.MultiReader(strings.NewReader(body)))
	if err != nil {
		return reply{err: err}
	}
	req.Header.Set("Authorization", "Bearer "+chaosKey)
	req.Header.Set("X-Session-Id", fmt.Sprint(q.session))
	r := received(client.Do(req))
	if r.err != nil && ctx.Err() != nil {
		r.err = ctx.Err()
	}
	return r
}

// judge names a reply's ending, and reports whether a daemon that lives may end a request so.
func (q question) judge(r reply) (ending string, acceptable bool) {
	if r.status != http.StatusOK {
		problem := gjson.Get(r.body, "error")
		ours := r.status == http.StatusTooManyRequests || r.status >= http.StatusInternalServerError
		return fmt.Sprint("failed: ", r.status, " ", problem.Get("code")), r.err == nil && ours && problem.Get("message").Str != ""
	}
	objects, done := []string{r.body}, true
	if q.stream {
		objects, done = nil, strings.HasSuffix(r.body, "data: [DONE]\n\n")
		for line := range strings.Lines(r.body) {
			if object, ok := strings.CutPrefix(line, "data: "); ok && object != "[DONE]\n" {
				objects = append(objects, object)
			}
		}
	} else if r.err != nil {
		return endedBroken, true
	}
	text, want := "", strings.Join(chaosReply[:q.tokens], " ")
	for _, object := range objects {
		switch {
		case gjson.Get(object, "error.message").Exists():
			return endedEvent, q.stream && strings.HasPrefix(want, text)
		case !gjson.Valid(object) || gjson.Get(object, "model").Str != q.model:
			return "", false
		}
		text += gjson.Get(object, "choices.0.text").Str
	}
	return endedWhole, r.err == nil && done && text == want
}
