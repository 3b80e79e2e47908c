package api

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"net/url"
	"syscall"
	"time"

	"launcherd/internal/change"
	"launcherd/internal/events"
	"launcherd/internal/fleet"
	"launcherd/internal/socket"
)

// ErrNoDaemon means that nothing listens on the control socket.
var ErrNoDaemon = errors.New("launcherd is not running")

// A Client talks to one daemon.
type Client struct {
	path string
	http *http.Client
}

// NewClient returns a client of the daemon whose control socket is at path.
func NewClient(path string) *Client {
	c := &Client{path, socket.Client(fleet.Address{Network: "unix", Addr: path})}
	c.http.Timeout = time.Minute
	return c
}

// Status returns the node at a glance.
func (c *Client) Status(ctx context.Context) (Status, error) {
	return call[Status](ctx, c, http.MethodGet, "status", nil)
}

// Devices returns the daemon's last inventory.
func (c *Client) Devices(ctx context.Context) (fleet.Hardware, error) {
	return call[fleet.Hardware](ctx, c, http.MethodGet, "devices", nil)
}

// Events returns the events that follow the one numbered after.
func (c *Client) Events(ctx context.Context, after int64) ([]events.Entry, error) {
	return call[[]events.Entry](ctx, c, http.MethodPost, "events", eventQuery{after})
}

// Log returns part of a worker's log.
func (c *Client) Log(ctx context.Context, q fleet.LogQuery) (fleet.Log, error) {
	return call[fleet.Log](ctx, c, http.MethodPost, "logs", q)
}

// Change asks for a start, a stop or a restart, and returns once Status shows it under way.
func (c *Client) Change(ctx context.Context, verb string, t Target) error {
	_, err := call[none](ctx, c, http.MethodPost, verb, t)
	return err
}

// Begin begins an apply or a rollback. Only the latter minds force.
func (c *Client) Begin(ctx context.Context, verb string, force bool) (change.Report, error) {
	return call[change.Report](ctx, c, http.MethodPost, verb, changeOrder{force})
}

// Report says how far it has come. It has no ID if another daemon has taken over since.
func (c *Client) Report(ctx context.Context, id string) (change.Report, error) {
	return call[change.Report](ctx, c, http.MethodPost, "change", id)
}

// Outdated reports whether the configuration has changed since the daemon read it.
func (c *Client) Outdated(ctx context.Context) (bool, error) {
	return call[bool](ctx, c, http.MethodGet, "outdated", nil)
}

// ReloadKeys makes the daemon take up the keys that its configuration has now.
func (c *Client) ReloadKeys(ctx context.Context) error {
	_, err := call[none](ctx, c, http.MethodPost, "keys/reload", nil)
	return err
}

func call[Out any](ctx context.Context, c *Client, method, name string, in any) (out Out, err error) {
	var body bytes.Buffer
	if in != nil {
		if err := json.NewEncoder(&body).Encode(in); err != nil {
			return out, err
		}
	}
	req, err := http.NewRequestWithContext(ctx, method, "http://launcherd/v1/"+name, &body)
	if err != nil {
		return out, err
	}
	resp, err := c.http.Do(req)
	if err != nil {
		return out, c.explain(err)
	}
	defer resp.Body.Close()
	if resp.StatusCode == http.StatusOK {
		return out, json.NewDecoder(resp.Body).Decode(&out)
	}
	return out, c.refusal(resp)
}

func (c *Client) refusal(resp *http.Response) error {
	var f failure
	if json.NewDecoder(resp.Body).Decode(&f) != nil || f.Error == "" {
		return fmt.Errorf("%s answered %s: is it the control socket of a launcherd as new as this launcherctl?", c.path, resp.Status)
	}
	return errors.New(f.Error)
}

func (c *Client) explain(err error) error {
	if errors.Is(err, syscall.ECONNREFUSED) { // a clean shutdown removes the socket
		return fmt.Errorf("%w: it has crashed or been killed, leaving %s; its workers may still run, and the next launcherd adopts them", ErrNoDaemon, c.path)
	}
	if errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%w: nothing listens on %s; start it, or name its --config or --socket", ErrNoDaemon, c.path)
	}
	if urlErr, ok := errors.AsType[*url.Error](err); ok {
		err = urlErr.Err
	}
	return fmt.Errorf("cannot talk to launcherd on %s: %w", c.path, err)
}

// Close drops the client's idle connections.
func (c *Client) Close() { c.http.CloseIdleConnections() }
