package batch

import (
	"cmp"
	"fmt"
	"net/http"
	"time"

	"github.com/tidwall/gjson"

	"launcherd/internal/batch/rows"
)

// A reply is what came of one request.
type reply struct {
	status     int    // zero if there was no whole reply
	body       string // valid JSON on one line
	id         string
	retryAfter time.Duration
	err        error // why there was none
	unsent     bool  // the gateway could not be connected to
}

// A verdict is what to do about a reply.
type verdict int

const (
	accept  verdict = iota
	wait            // the row is not to blame: send it again, however often
	retry           // send it again a few times
	isolate         // it may be what kills the workers: send it again in smaller company
	reject          // it would only fail again
	abort           // and so would every other row
)

func (r reply) verdict() verdict {
	switch code := r.code(); {
	case r.status == http.StatusOK:
		return accept
	case r.unsent, r.status == http.StatusTooManyRequests, r.status == http.StatusServiceUnavailable:
		return wait
	case r.status == http.StatusUnauthorized, code == "model_not_found":
		return abort
	case code == "worker_failed":
		return isolate
	case r.status == 0, r.status == http.StatusRequestTimeout, r.status >= http.StatusInternalServerError:
		return retry
	}
	return reject
}

// code is the gateway's word for a failure, or else one made of the status.
func (r reply) code() string {
	switch r.status {
	case http.StatusOK:
		return "no_answer"
	case 0:
		return "no_reply"
	}
	return cmp.Or(gjson.Get(r.body, "error.code").Str, fmt.Sprintf("http_%d", r.status))
}

func (r reply) message() string {
	if r.err != nil {
		return r.err.Error()
	}
	return cmp.Or(gjson.Get(r.body, "error.message").Str, fmt.Sprintf("status %d: %.300s", r.status, r.body))
}

// object is the "response" of OpenAI's output lines.
func (r reply) object() string {
	if r.status == 0 {
		return "null"
	}
	return fmt.Sprintf(`{"status_code":%d,"request_id":%s,"body":%s}`, r.status, rows.Quote(r.id), r.body)
}

// cut reports whether an answer ended at the length limit, in the words of any route.
func (r reply) cut() bool {
	if choices := gjson.Get(r.body, "choices"); choices.Exists() {
		return choices.Get(`#(finish_reason=="length")`).Exists()
	}
	return gjson.Get(r.body, "stop_reason").Str == "max_tokens" || gjson.Get(r.body, "incomplete_details.reason").Str == "max_output_tokens"
}

func (r reply) tokens() (prompt, completion int64) {
	usage := gjson.Get(r.body, "usage")
	return cmp.Or(usage.Get("prompt_tokens").Int(), usage.Get("input_tokens").Int()),
		cmp.Or(usage.Get("completion_tokens").Int(), usage.Get("output_tokens").Int())
}
