package dynamo

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"

	"github.com/tidwall/gjson"

	"launcherd/internal/fleet"
)

// Extension is the member of a request's body that holds Dynamo's own fields.
const Extension = "nvext"

// Pin returns the fields of that member which send a request to the worker with an instance id, or
// with none to any. The header for it would not do, since that is taken to name the prefill worker too.
func Pin(role fleet.Role, instance string) json.RawMessage {
	field := "decode_worker_id"
	if role == fleet.Prefilling {
		field = "prefill_worker_id"
	}
	return fmt.Appendf(nil, "{%q:%s}", field, cmp.Or(instance, "null"))
}

// The ways in which a request can choose its workers, or go ahead of others.
var (
	PinHeaders = []string{
		"X-Dynamo-Worker-Instance-Id", "X-Dynamo-Prefill-Instance-Id", "X-Worker-Instance-Id", "X-Prefill-Instance-Id",
		"X-Dynamo-Dp-Rank", "X-Dp-Rank", "X-Dynamo-Prefill-Dp-Rank", "X-Prefill-Dp-Rank",
	}
	PinFields = []string{"backend_instance_id", "prefill_worker_id", "decode_worker_id", "dp_rank", "prefill_dp_rank", "routing_constraints"}

	PriorityHeaders = []string{"X-Dynamo-Request-Priority", "X-Dynamo-Request-Strict-Priority", "X-Dynamo-Meta-Policy-Class"}
	PriorityField   = "agent_hints"
)

// A Refusal is why a frontend did not answer a request.
type Refusal int

// The refusals.
const (
	Final       Refusal = iota // sending it again would not help
	Overloaded                 // by limits that the operator has given Dynamo
	Unavailable                // its worker has gone, or the frontend has none or is going itself
	Faulted                    // the frontend has failed, as it may when a worker dies or every one that it lists is dead
	NoModel                    // the frontend has no worker, or none for that route
	Misdirected                // the frontend looked for the pinned worker in vain, or a worker refused it and did not say why
)

const statusOverloaded = 529

// ReadRefusal reads a frontend's reply with a status of 400 or more. The message is for the client.
func ReadRefusal(status int, body []byte) (r Refusal, message string) {
	reply := gjson.GetManyBytes(body, "message", "error.message", "details")
	message = cmp.Or(reply[0].Str, reply[1].Str, http.StatusText(status))
	switch details := reply[2]; {
	case status == statusOverloaded, status == http.StatusTooManyRequests:
		return Overloaded, message
	case status == http.StatusServiceUnavailable, status == http.StatusGatewayTimeout: // the second where its node is silent
		return Unavailable, message
	case status == http.StatusInternalServerError && !details.Exists(): // a worker's failure has some
		return Faulted, message
	case status == http.StatusNotFound && !strings.HasPrefix(message, "Route not found"):
		return NoModel, message
	case details.Get("type").Str == "context_length":
		// These are vLLM's words, which clients look for.
		return Final, "This model's maximum context length is " + details.Get("limit").Raw + " tokens. However, your request has " + details.Get("actual").Raw + " tokens."
	case status == http.StatusBadRequest && message == "Invalid request" && !details.Exists():
		return Misdirected, message
	}
	return Final, message
}

// IsUnavailable reports whether the data of an error event says what an Unavailable does.
func IsUnavailable(event []byte) bool {
	e := gjson.GetBytes(event, "error")
	refusal, _ := ReadRefusal(int(e.Get("code").Int()), nil)
	return refusal == Unavailable || e.Get("type").Str == "overloaded_error" // Anthropic's form has no code
}
