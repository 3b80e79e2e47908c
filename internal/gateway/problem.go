package gateway

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"net/http"
	"strconv"
	"time"

	"launcherd/admission"
)

const (
	jsonType      = "application/json"
	droppedHeader = "X-Llm-D-Request-Dropped-Reason"
)

// droppedReasons has llm-d's word for each problem of load, by its code.
var droppedReasons = map[string]string{
	string(admission.QueueFull):    "rejected-saturated",
	string(admission.OverBudget):   "rejected-saturated",
	string(admission.Shed):         "rejected-saturated",
	"key_busy":                     "rejected-saturated",
	"uploads_full":                 "rejected-saturated",
	string(admission.WaitExpired):  "rejected-ttl-expired",
	string(admission.NoWorkers):    "rejected-no-endpoints",
	string(admission.WorkerGone):   "rejected-no-endpoints",
	"unreachable":                  "rejected-no-endpoints",
	string(admission.ShuttingDown): "rejected-shutting-down",
}

// A problem is an error of the gateway's own, as its client is told it.
type problem struct {
	status  int
	code    string // from a fixed set, since it is also a metric's label
	message string
	header  http.Header
}

func problemf(status int, code, format string, args ...any) *problem {
	return &problem{status: status, code: code, message: fmt.Sprintf(format, args...), header: http.Header{}}
}

func (p *problem) Error() string { return p.message }

func (p *problem) with(name, value string) *problem {
	p.header.Set(name, value)
	return p
}

func (p *problem) retryAfter(wait time.Duration) *problem {
	return p.with("Retry-After", strconv.Itoa(max(1, int(math.Ceil(wait.Seconds())))))
}

// explain words any error for a client. The text of an unforeseen one may name
// a private socket, so it is not passed on.
func explain(err error) *problem {
	if p, ok := errors.AsType[*problem](err); ok {
		return p
	}
	if refusal, ok := errors.AsType[*admission.Refusal](err); ok {
		status := http.StatusServiceUnavailable
		if refusal.Overload() {
			status = http.StatusTooManyRequests
		}
		return problemf(status, string(refusal.Reason), "%s", refusal.Message).retryAfter(refusal.RetryAfter)
	}
	return problemf(http.StatusBadGateway, "broken_reply", "the worker failed before it finished this reply; send the request again")
}

// kind names the class of the problem, in words that OpenAI's and Anthropic's
// clients share where they can.
func (p *problem) kind(d dialect) string {
	switch {
	case p.status == http.StatusTooManyRequests:
		return "rate_limit_error"
	case p.status == http.StatusUnauthorized:
		return "authentication_error"
	case p.status == http.StatusForbidden:
		return "permission_error"
	case p.status == http.StatusNotFound && d == messages:
		return "not_found_error"
	case p.status == http.StatusRequestEntityTooLarge && d == messages:
		return "request_too_large"
	case p.status < http.StatusInternalServerError:
		return "invalid_request_error"
	case d == messages:
		return "api_error"
	}
	return "server_error"
}

// object returns an OpenAI error object, which a "type" makes an Anthropic one too.
func (p *problem) object(d dialect) map[string]any {
	object := map[string]any{"error": map[string]any{"message": p.message, "type": p.kind(d), "param": nil, "code": p.code}}
	if d == messages {
		object["type"] = "error"
	}
	return object
}

func (p *problem) encode(d dialect) []byte { return append(marshal(p.object(d)), '\n') }

// marshal encodes a value of the gateway's own making, which cannot fail.
func marshal(v any) []byte {
	text, err := json.Marshal(v)
	if err != nil {
		panic(err)
	}
	return text
}
