package vllm

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"time"

	"launcherd/internal/fleet"
	"launcherd/internal/socket"
)

const (
	origin     = "http://localhost"
	askTimeout = 10 * time.Second
	maxReply   = 16 << 20 // a page of metrics is about 60 kB for each data-parallel rank
)

// A Client asks one engine about itself.
type Client struct {
	http  *http.Client
	extra fields // for its inferences
}

// NewClient returns a client of the engine at a.
func NewClient(a fleet.Address) Client { return Client{http: socket.Client(a)} }

// With returns a client whose inferences have one more field.
func (c Client) With(name string, value any) Client {
	c.extra = fields{name: value}
	return c
}

// Close drops the client's idle connections.
func (c Client) Close() { c.http.CloseIdleConnections() }

// Healthy reports whether the engine's server answers. That says nothing of
// whether it makes tokens: a frozen engine is healthy too.
func (c Client) Healthy(ctx context.Context) bool {
	_, err := c.get(ctx, "/health")
	return err == nil
}

// Metrics returns the engine's page of metrics.
func (c Client) Metrics(ctx context.Context) ([]byte, error) { return c.get(ctx, "/metrics") }

// Models returns the entries of the engine's /v1/models.
func (c Client) Models(ctx context.Context) ([]json.RawMessage, error) {
	page, err := c.get(ctx, "/v1/models")
	if err != nil {
		return nil, err
	}
	var list struct{ Data []json.RawMessage }
	err = json.Unmarshal(page, &list)
	return list.Data, err
}

type statusError int

func (s statusError) Error() string { return fmt.Sprintf("the engine answered with status %d", int(s)) }

func (c Client) get(ctx context.Context, path string) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, origin+path, nil)
	if err != nil {
		return nil, err
	}
	return c.do(req)
}

// do returns the reply's body, also with a statusError.
func (c Client) do(req *http.Request) ([]byte, error) {
	resp, err := c.http.Do(req)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	reply, err := io.ReadAll(http.MaxBytesReader(nil, resp.Body, maxReply))
	if err == nil && resp.StatusCode != http.StatusOK {
		err = statusError(resp.StatusCode)
	}
	return reply, err
}
