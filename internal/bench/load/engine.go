package load

import (
	"bufio"
	"bytes"
	"fmt"
	"net"
	"net/http"
	"strconv"
	"sync/atomic"
	"time"
)

const (
	chatPath = "/v1/chat/completions"
	endPath  = "/end" // ends an engine's streams; clients call it on the engine itself
)

// An engine answers at once, with one write for each reply or event and no
// http.Server, so that it leaves the cores to the gateway.
type engine struct {
	running, generated atomic.Int64
	ends               atomic.Int64 // calls of endPath
}

// Serve is a stand-in for vLLM on l, until l is closed.
func Serve(l net.Listener) error {
	var e engine
	for {
		conn, err := l.Accept()
		if err != nil {
			return err
		}
		go e.converse(conn)
	}
}

func (e *engine) converse(conn net.Conn) {
	defer conn.Close()
	in := bufio.NewReader(conn)
	var body bytes.Buffer
	var page, out []byte
	for {
		req, err := http.ReadRequest(in)
		if err != nil {
			return
		}
		body.Reset()
		if _, err := body.ReadFrom(req.Body); err != nil {
			return
		}
		status := "200 OK"
		switch sum, gap, ok := readPrompt(body.Bytes()); {
		case req.URL.Path != chatPath:
			status, page = e.page(req.URL.Path)
		case !ok:
			status, page = "400 Bad Request", []byte(`{"detail":"the prompt is not a benchmark's"}`)
		case gap == 0:
			page = appendReply(page[:0], sum)
			e.generated.Add(1)
		default:
			if err := e.stream(conn, sum, gap); err != nil {
				return
			}
			continue
		}
		out = append(append(out[:0], "HTTP/1.1 "...), status...)
		out = strconv.AppendInt(append(out, "\r\ncontent-type: application/json\r\ncontent-length: "...), int64(len(page)), 10)
		out = append(append(out, "\r\n\r\n"...), page...)
		if _, err := conn.Write(out); err != nil || req.Close {
			return
		}
	}
}

func (e *engine) page(path string) (status string, page []byte) {
	switch path {
	case "/health":
	case endPath:
		e.ends.Add(1)
	case "/v1/models":
		page = fmt.Appendf(nil, `{"object":"list","data":[{"id":%q,"object":"model","owned_by":"vllm","max_model_len":131072}]}`, Model)
	case "/metrics": // nothing ever waits, and an unstreamed request takes no time
		page = fmt.Appendf(nil, "vllm:num_requests_running %d\nvllm:num_requests_waiting 0\nvllm:generation_tokens_total %d\n", e.running.Load(), e.generated.Load())
	default:
		return "404 Not Found", []byte(`{"detail":"Not Found"}`)
	}
	return "200 OK", page
}

// stream sends an event at once and then one in every gap, until it is ended.
func (e *engine) stream(conn net.Conn, sum uint32, gap time.Duration) error {
	e.running.Add(1)
	defer e.running.Add(-1)
	event, ends := newEvent(sum), e.ends.Load()
	chunkHead := fmt.Sprintf("%x\r\n", eventSize)
	out := []byte("HTTP/1.1 200 OK\r\ncontent-type: text/event-stream; charset=utf-8\r\ntransfer-encoding: chunked\r\n\r\n")
	// Each stream has a phase of its own. Events that fell together would let a gateway share its wake-ups.
	phase := time.Duration(sum) % gap
	var n int64
	for limit := now() + MaxDuration + patience; e.ends.Load() == ends && now() < limit; n++ {
		event.set(n, now())
		out = append(append(append(out, chunkHead...), event.wire...), "\r\n"...)
		if _, err := conn.Write(out); err != nil {
			return err
		}
		out = out[:0]
		e.generated.Add(1)
		time.Sleep(gap - (now()-phase)%gap)
	}
	last := ending(n)
	_, err := conn.Write(fmt.Appendf(out, "%x\r\n%s\r\n0\r\n\r\n", len(last), last))
	return err
}
