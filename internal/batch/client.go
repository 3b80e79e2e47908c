package batch

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"launcherd/internal/api"
	"launcherd/internal/batch/rows"
)

const (
	maxReply = 64 << 20
	maxTries = 4 // of a request that fails for no lasting reason

	// lowPriority is as far back as the gateway lets a request step from its key's.
	lowPriority = "10"
)

// A client sends requests to one of a gateway's endpoints.
type client struct {
	Service
	endpoint string
	http     *http.Client
}

func (s Service) connect(endpoint string) *client {
	c := &client{s, endpoint, &http.Client{Transport: s.transport}}
	if s.transport == nil {
		c.http = api.GatewayClient(endpoint)
		transport := c.http.Transport.(*http.Transport)
		transport.MaxIdleConnsPerHost, transport.IdleConnTimeout = maxOutstanding, time.Minute // before the gateway closes them
	}
	return c
}

// ask has no time limit: a long answer may take an hour, and the daemon replaces a worker that hangs.
func (c *client) ask(ctx context.Context, method, path, body string) reply {
	req, err := http.NewRequestWithContext(ctx, method, api.BaseURL(c.endpoint)+path, strings.NewReader(body))
	if err != nil {
		return reply{err: err}
	}
	req.Header.Set("Content-Type", "application/json")
	if c.Key != "" {
		req.Header.Set("Authorization", "Bearer "+c.Key)
	}
	if c.Shared {
		req.Header.Set("X-Vllm-Priority", lowPriority)
	}
	resp, err := c.http.Do(req)
	if err != nil {
		op, _ := errors.AsType[*net.OpError](err)
		return reply{err: fmt.Errorf("the gateway did not answer: %w", errors.Unwrap(err)), unsent: op != nil && op.Op == "dial"}
	}
	defer resp.Body.Close()
	text, err := io.ReadAll(io.LimitReader(resp.Body, maxReply+1))
	if err != nil {
		return reply{err: fmt.Errorf("the reply broke off: %w", err)}
	} else if len(text) > maxReply {
		return reply{err: fmt.Errorf("the reply is longer than the limit of %d MiB", maxReply>>20)}
	}

	seconds, _ := strconv.Atoi(resp.Header.Get("Retry-After"))
	r := reply{status: resp.StatusCode, id: resp.Header.Get("X-Request-Id"), retryAfter: time.Duration(min(seconds, 300)) * time.Second}
	var compact bytes.Buffer
	if json.Compact(&compact, text) == nil {
		r.body = compact.String()
	} else if r.body = rows.Quote(fmt.Sprintf("%.1000s", text)); r.status == http.StatusOK {
		return reply{err: fmt.Errorf("the reply is not JSON: %.200s", r.body)}
	}
	return r
}

// insist sends a request until its reply is worth keeping, or ctx ends. It takes
// the client anew each time, since a daemon that restarts may listen elsewhere.
func insist(ctx context.Context, current func() *client, path, body string) reply {
	for failures := 0; ; {
		r := current().ask(ctx, http.MethodPost, path, body)
		if v := r.verdict(); v != wait && v != retry {
			return r
		} else if v == retry {
			if failures++; failures == maxTries {
				return r
			}
		}
		pause := max(r.retryAfter, time.Second/2<<failures)
		select {
		case <-time.After(pause + rand.N(pause/4)): // rows that were refused together do not return together
		case <-ctx.Done():
			return r
		}
	}
}

// admit finds out, before any row is sent, whether the gateway takes our key and knows the names.
func (c *client) admit(ctx context.Context, names []string) error {
	for _, name := range names {
		if r := c.ask(ctx, http.MethodGet, "/v1/models/"+url.PathEscape(name), ""); r.verdict() == abort {
			return Refusal{c.explain(r)}
		}
	}
	return nil
}

func (c *client) explain(r reply) error {
	switch {
	case r.status != http.StatusUnauthorized:
		return errors.New(r.message())
	case c.Key == "":
		return errors.New("the daemon serves this model, and wants one of its keys: put it in OPENAI_API_KEY, or say --private for a launcher of your own")
	}
	return errors.New("the key in OPENAI_API_KEY is not one of the daemon's; `launcherctl key list` names their files")
}
