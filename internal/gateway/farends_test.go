package gateway_test

import (
	"bufio"
	"crypto/rand"
	"fmt"
	"io"
	"net"
	"net/http"
	"time"

	"launcherd/internal/expect"
	"launcherd/internal/fleet"
	"launcherd/internal/gateway/internal/rawsock"
)

// farEnds are both the clients and the worker of some open streams. They have no
// goroutines, and pass events without allocating, so what is measured is the gateway's.
type farEnds struct {
	clients, workers []net.Conn
	chunk, received  []byte
}

func chunkOf(event string) []byte { return fmt.Appendf(nil, "%x\r\n%s\r\n", len(event), event) }

// openStreams opens n streams through the gateway at front, whose worker is at engine.
func openStreams(front string, engine net.Listener, n int, event string) (*farEnds, error) {
	f := &farEnds{chunk: chunkOf(event), received: chunkOf(event)}
	for range n {
		client, err := net.Dial("unix", front)
		if err != nil {
			return f, err
		}
		send(client, head(len(hello))+hello)
		worker, err := engine.Accept()
		if err != nil {
			return f, err
		}
		f.clients, f.workers = append(f.clients, client), append(f.workers, worker)
		_ = client.SetReadDeadline(time.Now().Add(5 * time.Minute))
		asked, err := http.ReadRequest(bufio.NewReader(worker))
		if err != nil {
			return f, err
		}
		_, _ = io.Copy(io.Discard, asked.Body)
		send(worker, "HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"+string(f.chunk))
		reply, err := http.ReadResponse(bufio.NewReader(client), nil) //nolint:bodyclose // the stream stays open
		if err != nil {
			return f, err
		}
		if _, err := io.ReadFull(reply.Body, make([]byte, len(event))); err != nil {
			return f, err
		}
	}
	return f, nil
}

// pass sends one event on every stream, and sees each arrive.
func (f *farEnds) pass() error {
	for _, worker := range f.workers {
		if _, err := worker.Write(f.chunk); err != nil {
			return err
		}
	}
	for _, client := range f.clients {
		if _, err := io.ReadFull(client, f.received); err != nil || string(f.received) != string(f.chunk) {
			return fmt.Errorf("a client got %q: %w", f.received, err)
		}
	}
	return nil
}

func (f *farEnds) close() {
	for _, conn := range append(f.clients, f.workers...) {
		conn.Close()
	}
}

// asDaemon moves the rig to a listener like the daemon's.
func (r *rig) asDaemon() *rig {
	l, server := r.socket(), r.gateway.Server()
	go server.Serve(rawsock.Listener(l)) //nolint:errcheck // always that it was closed
	r.t.Cleanup(func() { server.Close() })
	r.address = addressOf(l)
	return r
}

func (r *rig) socket() *net.UnixListener {
	l, err := net.ListenUnix("unix", &net.UnixAddr{Name: "@" + rand.Text()})
	expect.OK(r.t, err)
	r.t.Cleanup(func() { l.Close() })
	return l
}

func addressOf(l net.Listener) fleet.Address {
	return fleet.Address{Network: "unix", Addr: l.Addr().String()}
}
