package gateway

import (
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"os"
	"strconv"

	"launcherd/admission"
	"launcherd/internal/fleet"
)

// A stored response lives in the worker that made it, under the id that its
// request gave as "request_id". The gateway gives one that ends in a digest of the
// worker's attempt and the caller's key, and finds the worker again by trying
// each. So it needs no table, and ids outlast the daemon. An id is of no use to
// another key, for which no worker gives that digest.

const (
	storeVariable = "VLLM_ENABLE_RESPONSES_API_STORE"
	stemSize      = len("resp_") + 26 // the length of rand.Text
)

// storesResponses reports whether a model's engines are started with their store on.
func storesResponses(spec fleet.Model) bool {
	value, ok := spec.Env[storeVariable]
	if !ok {
		value.Text = os.Getenv(storeVariable) // which workers inherit
	}
	n, _ := strconv.Atoi(value.Text)
	return n != 0
}

func responseID(stem string, a fleet.Attempt, k *key) string {
	digest := sha256.Sum256(fmt.Appendf(nil, "%q %q %d %q", stem, a.Worker, a.Number, k.Name))
	return fmt.Sprintf("%s%X", stem, digest[:16])
}

// nameResponse gives the response its id, once the worker is known. The caller's
// own would let it overwrite another's.
func (c *call) nameResponse() {
	if c.model.stores && c.route.dialect == responses {
		stem := ("resp_" + rand.Text())[:stemSize]
		c.payload.Set("request_id", marshal(responseID(stem, c.worker.Attempt, c.key)))
	}
}

// pinToHolder pins the call to the worker of m that made a response for its key, if there is one.
func (c *call) pinToHolder(m *model, id string) bool {
	if len(id) <= stemSize {
		return false
	}
	for _, route := range m.Routes.Serving {
		if responseID(id[:stemSize], route.Attempt, c.key) == id {
			c.request.Pin, c.worker, c.resumes = route.Attempt, route, true
			return true
		}
	}
	return false
}

// findStored finds the model and the worker for a path that names a response.
func (c *call) findStored() error {
	id := storedPath.FindStringSubmatch(c.r.URL.Path)[1]
	for _, m := range c.catalog.Load().models {
		if c.key.mayUse(m) && c.pinToHolder(m, id) {
			c.target = target{model: m, name: m.Spec.Name}
			return nil
		}
	}
	return noResponse()
}

// cancel goes to the response's worker with no ticket, or it would wait behind the load that it relieves.
func (c *call) cancel() error {
	if _, known := c.model.Gate.Usage().Workers[c.worker.Attempt]; !known {
		return noResponse()
	}
	return c.relay()
}

// resume sends a request to the worker that holds the response that it continues.
func (c *call) resume() error {
	if c.route.dialect != responses || c.route.stored {
		return nil
	}
	if id := c.payload.Text("previous_response_id"); len(id) > 0 && !c.pinToHolder(c.model, string(id)) {
		return noResponse()
	}
	return nil
}

// checkBackground keeps from ordinary keys a way past every limit: such a response
// runs on after its request has been answered. The engine takes many spellings of true.
func (c *call) checkBackground() error {
	if !c.model.stores || c.route.dialect != responses || c.route.stored || c.key.MayRaisePriority {
		return nil
	}
	if asked := string(c.payload.Text("background")); asked == "" || asked == "false" {
		return nil
	}
	return forbidden(`the key %q may not start a background response, which no limit applies to; leave out "background", or add "priority" to the key's allow list`, c.key.Name)
}

// refused words the gate's refusal for a call that needs a stored response.
func (c *call) refused(err error) error {
	if refusal, ok := errors.AsType[*admission.Refusal](err); ok && refusal.Reason == admission.WorkerGone && c.resumes {
		return noResponse()
	}
	return err
}

func noResponse() error {
	return problemf(http.StatusNotFound, "response_not_found",
		"no worker holds that response for this key and model; a response is kept only where the model's env has %s=1, "+
			"and only until its worker stops, so send the whole conversation again", storeVariable)
}
