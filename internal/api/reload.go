package api

import (
	"context"
	"fmt"
	"net/http"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"
)

const (
	reloadPath = "/v1/reload"
	everyTurn  = 1 << 20

	// reloadPatience is how long a reload waits for other changes to end.
	reloadPatience = 10 * time.Second
)

// Reloaded is the outcome of a hand-over.
type Reloaded struct {
	PID         int `json:"pid"`
	PreviousPID int `json:"previous_pid"`
}

// Reload makes the daemon hand over to the program that is now on disk, and returns once that serves.
func (c *Client) Reload(ctx context.Context) (Reloaded, error) {
	return call[Reloaded](ctx, c, http.MethodPost, "reload", nil)
}

// Retire sends every later call on to the daemon that has taken over the socket.
func (s *Server) Retire() { s.retired.Store(true) }

// inTurn keeps a reload apart from the calls that may change something, so that
// each of them is carried out whole by one daemon or the other.
func inTurn(next http.Handler, retired *atomic.Bool) http.Handler {
	turns := semaphore.NewWeighted(everyTurn)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if caller, _ := r.Context().Value(peerKey{}).(peer); caller.trusted && r.Method != http.MethodGet {
			weight, patience := int64(1), time.Minute
			if r.URL.Path == reloadPath {
				weight, patience = everyTurn, reloadPatience
			}
			ctx, cancel := context.WithTimeout(r.Context(), patience)
			defer cancel()
			if turns.Acquire(ctx, weight) != nil {
				reply(w, http.StatusConflict, failure{fmt.Sprintf("launcherd has been busy with another command for %v; try again when that has ended", patience)})
				return
			}
			defer turns.Release(weight)
		}
		if retired.Load() {
			http.Redirect(w, r, r.URL.RequestURI(), http.StatusTemporaryRedirect) // on a new connection, which the successor accepts
			return
		}
		next.ServeHTTP(w, r)
	})
}
