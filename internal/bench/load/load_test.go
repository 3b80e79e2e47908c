package load

import (
	"bytes"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"launcherd/internal/engine/vllm"
	"launcherd/internal/fleet"
	"launcherd/internal/socket"
)

const brief = 200 * time.Millisecond

// A fault is what a gateway does to a request's body, and to the nth piece of its reply.
type fault struct {
	request func([]byte) []byte
	piece   func(n int, piece []byte) []byte
}

// faulty returns a gateway before one stand-in, whose CPU is 7 µs for each piece
// that it relays and whose memory is 3 kB for each open request.
func faulty(t *testing.T, f fault) Target {
	t.Helper()
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	go Serve(l) //nolint:errcheck // it ends with the listener
	engine := fleet.Address{Network: "tcp", Addr: l.Addr().String()}
	upstream := socket.Client(engine)
	var pieces, open atomic.Int64
	gateway := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		open.Add(1)
		defer open.Add(-1)
		body, _ := io.ReadAll(r.Body)
		if f.request != nil {
			body = f.request(body)
		}
		resp, err := upstream.Post("http://localhost"+r.URL.Path, "application/json", bytes.NewReader(body))
		if err != nil {
			return
		}
		defer resp.Body.Close()
		w.WriteHeader(resp.StatusCode)
		size := eventSize
		if resp.ContentLength > 0 {
			size = int(resp.ContentLength)
		}
		for n := 0; err == nil && r.Context().Err() == nil; n++ {
			piece := make([]byte, size)
			read, _ := io.ReadFull(resp.Body, piece)
			if piece = piece[:read]; read == 0 {
				return
			} else if f.piece != nil {
				piece = f.piece(n, piece)
			}
			pieces.Add(1)
			_, err = w.Write(piece)
			w.(http.Flusher).Flush()
		}
	}))
	t.Cleanup(func() { gateway.Close(); upstream.CloseIdleConnections(); l.Close() })
	return Target{[]string{gateway.Listener.Addr().String()}, []fleet.Address{engine}, func() (Usage, error) {
		return Usage{time.Duration(pieces.Load()) * 7 * time.Microsecond, 1e6 + open.Load()*3000}, nil
	}}
}

func TestCostIsPerRequestAndPerOpenStream(t *testing.T) {
	t.Parallel()
	requests, err := Requests{Clients: 3, Size: 128_000}.Run(t.Context(), faulty(t, fault{}), brief)
	if err != nil || requests.Cost != 7 || len(requests.Latencies) == 0 {
		t.Errorf("got %v µs, %d latencies and %v; want 7 and some", requests.Cost, len(requests.Latencies), err)
	}
	// The stream that warms the gateway may still count as open.
	held, err := Hold{Count: 100, Gap: brief}.Run(t.Context(), faulty(t, fault{}), 0)
	if err != nil || held.Cost < 2.9 || held.Cost > 3 {
		t.Errorf("got %v kB and %v; want 3", held.Cost, err)
	}
}

func TestAGatewayThatChangesAnythingFails(t *testing.T) {
	t.Parallel()
	swap := func(from, to string) func(int, []byte) []byte {
		return func(_ int, piece []byte) []byte { return bytes.Replace(piece, []byte(from), []byte(to), 1) }
	}
	second := func(change func([]byte) []byte) func(int, []byte) []byte {
		return func(n int, piece []byte) []byte {
			if n == 1 {
				return change(piece)
			}
			return piece
		}
	}
	prompt := func(body []byte) []byte { return bytes.Replace(body, []byte("ferry"), []byte("ferr"), 1) }
	requests, streams := Requests{Clients: 2, Size: 1000}, Streams{Count: 2, Gap: time.Millisecond}
	for name, c := range map[string]struct {
		load Load
		fault
		want string
	}{
		"a prompt":            {requests, fault{request: prompt}, "differs"},
		"a streamed prompt":   {streams, fault{request: prompt}, "differs"},
		"a status":            {requests, fault{request: func([]byte) []byte { return nil }}, "400 Bad Request"},
		"a reply":             {requests, fault{piece: swap("six", "ten")}, "differs"},
		"an event":            {streams, fault{piece: second(bytes.ToUpper)}, "differs"},
		"an event's time":     {streams, fault{piece: swap(`"content":"000000010`, `"content":"000000011`)}, "differs"},
		"an event lost":       {streams, fault{piece: second(func([]byte) []byte { return nil })}, "differs"},
		"an event repeated":   {streams, fault{piece: second(func(p []byte) []byte { return append(p, p...) })}, "differs"},
		"the ending":          {streams, fault{piece: swap("data: [DONE]\n\n", "")}, "differs"},
		"a connection broken": {streams, fault{piece: second(func([]byte) []byte { panic(http.ErrAbortHandler) })}, "broke after 1 events"},
		"a held stream":       {Hold(streams), fault{piece: swap("bench", "bunch")}, "differs"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			if _, err := c.load.Run(t.Context(), faulty(t, c.fault), time.Second); err == nil || !strings.Contains(err.Error(), c.want) {
				t.Errorf("got %v, want %q", err, c.want)
			}
		})
	}
}

func TestAGatewayThatBunchesEventsFails(t *testing.T) {
	t.Parallel()
	var held []byte
	inPairs := func(n int, piece []byte) (pair []byte) {
		if held = append(held, piece...); n%2 == 1 || len(piece) < eventSize {
			pair, held = held, nil
		}
		return pair
	}
	if _, err := (Streams{Count: 1, Gap: 10 * time.Millisecond}).Run(t.Context(), faulty(t, fault{piece: inPairs}), time.Second); !errors.Is(err, ErrUneven) {
		t.Errorf("got %v, want ErrUneven", err)
	}
}

func TestSpacingIsJudgedAgainstWhenTheEngineSent(t *testing.T) {
	for name, c := range map[string]struct {
		stream []arrival
		want   float64
	}{
		"a steady delay":          {[]arrival{{0, 90}, {20, 90}, {40, 90}}, 0},
		"jitter":                  {[]arrival{{0, 1}, {20, 9}, {40, 2}}, 0},
		"an engine that stumbles": {[]arrival{{0, 1}, {38, 1}, {40, 1}}, 0},
		"one late event":          {[]arrival{{0, 1}, {20, 1}, {40, 15}, {60, 1}, {80, 1}}, 0.5},
		"all at the end":          {[]arrival{{0, 41}, {20, 21}, {40, 1}}, 1},
	} {
		if got := unevenShare([][]arrival{c.stream}); got != c.want {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
}

func TestTheStandInsGaugeCountsItsStreams(t *testing.T) {
	target := faulty(t, fault{})
	for id := range 3 {
		if _, err := target.open(t.Context(), id, 10*time.Millisecond); err != nil {
			t.Fatal(err)
		}
	}
	client := vllm.NewClient(target.Engines[0])
	defer client.Close()
	page, err := client.Metrics(t.Context())
	if sample, ok := vllm.ParseMetrics(page); err != nil || !ok || sample.Running != 3 || sample.Waiting != 0 {
		t.Errorf("got %q and %v, want three running", page, err)
	}
}
