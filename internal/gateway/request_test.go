package gateway_test

import (
	"bytes"
	"compress/gzip"
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"net/http"
	"net/http/httptrace"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/klauspost/compress/zstd"

	"launcherd/internal/expect"
	"launcherd/internal/gateway"
)

const uploadType = `multipart/form-data; boundary="x y"`

func upload(model, file string) string {
	return "--x y\r\ncontent-disposition: form-data; name=\"file\"; filename=\"model\"\r\nContent-Type: audio/wav\r\n\r\n" + file +
		"\r\n--x y\r\nContent-Disposition: form-data; name=model\r\n\r\n" + model + "\r\n--x y--\r\n"
}

// sized returns a request of exactly n bytes.
func sized(n int) string {
	const start, end = `{"model":"m","image":"`, `"}`
	return start + strings.Repeat("A", n-len(start)-len(end)) + end
}

func maxBody(n int64) option { return func(g *gateway.Gateway) { g.SetMaxBody(n) } }

func TestE1E2E3OnlyTheModelsValueEverChanges(t *testing.T) {
	r := onSockets(t)
	w := r.worker(ok)
	r.serve(w)
	for _, shape := range []string{
		`{"schema":{"properties":{"reasoning":{},"answer":{},"confidence":{}}},"model":%s}`,
		`{"model":%s,"seed":9223372036854775807,"top_p":1.0e0}`,
		`{"chat_template_kwargs":{"model":"chat"},"top_k":5,"model":%s,"invented":[{"model":"chat"}]}`,
		"\xef\xbb\xbf{\r\n\t\"model\" : %s ,\r\n \"bias\": [NaN, -Infinity]\r\n}\r\n",
		`{"prompt":"\"model\":\"chat\" \\","mod\u0065l":%s,"é":"\ud83d"}`,
		`{"model":"nope","model":%s,"Model":"nope"}`,
	} {
		for _, name := range []string{`"m"`, `"chat"`, `"ch\u0061t"`} {
			r.post(chatPath, fmt.Sprintf(shape, name)).is(t, 200)
			equal(t, "body", w.last(t).body, fmt.Sprintf(shape, `"m"`))
		}
	}
}

func TestE4UploadKeepsItsFile(t *testing.T) {
	r := onSockets(t)
	w := r.worker(ok)
	r.serve(w)
	file := make([]byte, 5<<20)
	rand.Read(file)
	for _, name := range []string{"m", "chat"} {
		r.post("/v1/audio/transcriptions", upload(name, string(file)), "Content-Type", uploadType).is(t, 200)
		equal(t, "body", w.last(t).body, upload("m", string(file)))
		equal(t, "Content-Type", w.last(t).header.Get("Content-Type"), uploadType)
	}
}

func compress(t *testing.T, encoding, text string) string {
	var packed bytes.Buffer
	var w io.WriteCloser = gzip.NewWriter(&packed)
	if encoding == "zstd" {
		var err error
		w, err = zstd.NewWriter(&packed)
		expect.OK(t, err)
	}
	_, err := io.WriteString(w, text)
	expect.OK(t, err)
	expect.OK(t, w.Close())
	return packed.String()
}

func TestE5CompressedBodiesAreDecodedUnderTheLimit(t *testing.T) {
	const limit = 100_000
	r := onSockets(t, maxBody(limit))
	w := r.worker(ok)
	r.serve(w)
	for _, encoding := range []string{"gzip", "zstd"} {
		packed := compress(t, encoding, sized(limit))
		r.post(chatPath, packed, "Content-Encoding", encoding).is(t, 200)
		equal(t, "body", w.last(t).body, sized(limit))
		equal(t, "Content-Encoding", w.last(t).header.Get("Content-Encoding"), "")

		r.post(chatPath, compress(t, encoding, sized(limit+1)), "Content-Encoding", encoding).refuses(t, 413, "100000 bytes")
		r.post(chatPath, packed[:len(packed)-5], "Content-Encoding", encoding).refuses(t, 400, encoding)
		r.post(chatPath, hello, "Content-Encoding", encoding).refuses(t, 400, encoding)
	}
	r.post(chatPath, hello, "Content-Encoding", "br").refuses(t, 415, `"br"`)

	const wideWindow = "\x28\xb5\x2f\xfd\x00\x88\x11\x00\x00{}" // a frame that asks for 128 MiB to decode two bytes
	r.post(chatPath, wideWindow, "Content-Encoding", "zstd").refuses(t, 400, "window")
}

func TestE6LargeImageArrivesByDefault(t *testing.T) {
	r := onSockets(t)
	w := r.worker(ok)
	r.serve(w)
	body := sized(20 << 20)
	r.post(chatPath, body).is(t, 200)
	equal(t, "body", w.last(t).body, body)
}

func TestE6OneByteOverTheLimitIsRefusedDeclaredOrNot(t *testing.T) {
	r := onSockets(t, maxBody(64<<10))
	r.serve(r.worker(ok))
	chunked := func(body string) reply {
		req := r.request(t.Context(), http.MethodPost, chatPath, body)
		req.ContentLength = -1
		return r.do(req)
	}
	r.post(chatPath, sized(64<<10)).is(t, 200)
	chunked(sized(64<<10)).is(t, 200)
	chunked(sized(64<<10+1)).refuses(t, 413, "65536 bytes (64 KiB)")
	readReply(r.raw(head(64<<10+1))).refuses(t, 413, "gateway.max_body") // with none of it sent
}

func TestE7ExpectContinueIsAnsweredHere(t *testing.T) {
	r := onSockets(t)
	w := r.worker(ok)
	r.serve(w)
	continued := make(chan struct{})
	ctx := httptrace.WithClientTrace(t.Context(), &httptrace.ClientTrace{Got100Continue: func() { close(continued) }})
	(<-r.start(ctx, sized(2<<20), "Expect", "100-continue")).is(t, 200)
	<-continued
	equal(t, "Expect", w.last(t).header.Get("Expect"), "")
	r.reaches(`requests_total{code="200",model="m",route="/v1/chat/completions"}`, 1)
}

func TestE8JSONIsServedWhateverItIsLabelled(t *testing.T) {
	r := onSockets(t)
	w := r.worker(ok)
	r.serve(w)
	for _, label := range []string{"application/x-www-form-urlencoded", "text/plain", "", "application/json; charset=utf-8"} {
		r.post(chatPath, hello, "Content-Type", label).is(t, 200)
		equal(t, "Content-Type", w.last(t).header.Get("Content-Type"), "application/json")
	}
}

func TestE10RepeatedRequestIDIsUniqueAtTheEngine(t *testing.T) {
	inVirtualTime(t, func(t *testing.T, r *rig) {
		release := make(chan struct{})
		w := r.worker(func(w http.ResponseWriter, r *http.Request) {
			<-release
			w.Header().Set("X-Request-Id", r.Header.Get("X-Request-Id"))
		})
		gate := r.serve(w)
		id := "job 7/\"" + strings.Repeat("x", 500)
		first, second := r.start(t.Context(), hello, "X-Request-Id", id), r.start(t.Context(), hello, "X-Request-Id", id)
		synctest.Wait()
		recorded := gate.Requests(routesTo(w).Serving[0].Attempt)
		close(release)

		equal(t, "recorded ID", recorded[0].ID, "job_7__"+strings.Repeat("x", 57))
		for _, got := range []reply{<-first, <-second} {
			equal(t, "caller's ID", strings.Join(got.is(t, 200).header["X-Request-Id"], ","), id)
		}
		if seen := w.requests(); seen[0].header.Get("X-Request-Id") == seen[1].header.Get("X-Request-Id") {
			t.Error("the engine got one ID twice")
		}
		if made := r.post(chatPath, hello).header.Get("X-Request-Id"); made == "" || made != w.last(t).header.Get("X-Request-Id") {
			t.Errorf("a caller with no ID got %q, want the engine's", made)
		}
	})
}

func TestCredentialsAndHopHeadersStopAtTheGateway(t *testing.T) {
	r := onSockets(t)
	w := r.worker(func(w http.ResponseWriter, _ *http.Request) {
		for _, name := range []string{"Access-Control-Allow-Origin", "Keep-Alive", "Endpoint-Load-Metrics"} {
			w.Header().Set(name, "x")
		}
	})
	r.serve(w)
	stopped := []string{"Authorization", "X-Api-Key", "Cookie", "Proxy-Authorization", "Te", "Upgrade", "Accept-Encoding", "X-Hop"}
	passed := []string{"Traceparent", "Tracestate", "Anthropic-Version"}
	headers := []string{"Connection", "keep-alive, x-hop"}
	for _, name := range append(stopped, passed...) {
		headers = append(headers, name, "x")
	}
	got := r.post(chatPath, hello, headers...).is(t, 200)
	for _, name := range stopped {
		equal(t, name, w.last(t).header.Get(name), "")
	}
	for _, name := range passed {
		equal(t, name, w.last(t).header.Get(name), "x")
	}
	equal(t, "CORS and hop headers", got.header.Get("Access-Control-Allow-Origin")+got.header.Get("Keep-Alive"), "")
	equal(t, "the engine's own header", got.header.Get("Endpoint-Load-Metrics"), "x")
}

func TestBodiesStillArrivingShareABound(t *testing.T) {
	inVirtualTime(t, func(t *testing.T, r *rig) {
		r.serve(r.worker(ok))
		body := sized(900 << 10)
		for range 8 {
			r.raw(head(len(body)) + body[:100]) // declared, and costing next to nothing
		}
		r.post(chatPath, sized(800<<10)).is(t, 200)

		slow := r.raw(head(len(body)) + body[:len(body)-1])
		synctest.Wait()
		conn := r.raw(head(len(body)))
		go send(conn, body)
		equal(t, "Retry-After", readReply(conn).refuses(t, 429, "arriving").header.Get("Retry-After"), "1")

		send(slow, "}")
		readReply(slow).is(t, 200)
		r.post(chatPath, body).is(t, 200)
	}, func(g *gateway.Gateway) { g.SetBounds(1200<<10, 4800<<10) })
}

func TestBodyIsLetGoOnceTheReplyBegins(t *testing.T) {
	const size, streamsOpen = 4 << 20, 6
	inVirtualTime(t, func(t *testing.T, r *rig) {
		w := &worker{address: r.listen("unix", &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			_, _ = io.Copy(io.Discard, r.Body)
			streams(token, hang)(w, r)
		})})}
		r.serve(w)
		ctx, leave := context.WithCancel(t.Context())
		defer leave()
		body := sized(size)
		before := liveBytes()
		for range streamsOpen {
			r.start(ctx, body)
		}
		synctest.Wait()
		equal(t, "in flight", r.metric(`in_flight_requests{model="m"}`), streamsOpen)
		if grown := liveBytes() - before; grown > size {
			t.Errorf("%d open streams hold %d bytes", streamsOpen, grown)
		}
	})
}

func liveBytes() int64 {
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}
