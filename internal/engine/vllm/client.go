package vllm

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"launcherd/internal/fleet"
	"launcherd/internal/socket"
)

const (
	askTimeout = 10 * time.Second
	maxReply   = 16 << 20 // a page of metrics is about 60 kB for each data-parallel rank
)

// A Client asks one engine about itself.
type Client struct{ http *http.Client }

// NewClient returns a client of the engine at a.
func NewClient(a fleet.Address) Client { return Client{socket.Client(a)} }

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

// WarmUp sends a short request. A drafter compiles its kernels on first use,
// which would keep a client waiting for many seconds, and can fail. An engine
// that only refuses the request has not failed.
func (c Client) WarmUp(ctx context.Context, model string) error {
	body, _ := json.Marshal(map[string]any{"model": model, "prompt": "Hello", "max_tokens": 2})
	_, err := c.do(ctx, http.MethodPost, "/v1/completions", body)
	if status, ok := errors.AsType[statusError](err); ok && status < http.StatusInternalServerError {
		return nil
	}
	return err
}

type statusError int

func (s statusError) Error() string { return fmt.Sprintf("the engine answered with status %d", int(s)) }

func (c Client) get(ctx context.Context, path string) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	return c.do(ctx, http.MethodGet, path, nil)
}

func (c Client) do(ctx context.Context, method, path string, body []byte) ([]byte, error) {
	req, err := http.NewRequestWithContext(ctx, method, "http://localhost"+path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	if body != nil {
		req.Header.Set("Content-Type", "application/json")
	}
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
