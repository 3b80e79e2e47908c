// Package load holds both ends of a measured gateway: the clients of each
// scenario, and the stand-in engine that answers them. Every reply follows from
// its request's prompt, so a client knows each byte that it should get.
package load

import (
	"bytes"
	"fmt"
	"hash/crc32"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// Model is the name that requests ask for.
const Model = "bench"

// A prompt is "<<GAP text>>", where GAP is the milliseconds between events, or 0
// for no stream. Nothing outside it is relied on, since routers rewrite the JSON.
const (
	promptStart = "<<"
	promptEnd   = ">>"
	serialWidth = 12
)

// A request is one client's conversation, ready to send. Each turn differs from
// the last only in its end, so a cache-aware router has a prefix to find.
type request struct {
	wire    []byte
	serial  []byte // within wire
	headSum uint32 // of the prompt before serial
	turn    int64
}

func newRequest(client, size int, gap time.Duration) *request {
	const line = `She asked, \"Is the harbour office open before the first ferry leaves on a winter morning?\"\n`
	head := fmt.Sprintf("%d %08x ", gap.Milliseconds(), crc32.ChecksumIEEE([]byte(strconv.Itoa(client)))) + strings.Repeat(line, size/len(line))
	body := fmt.Sprintf(`{"messages":[{"role":"user","content":"%s%s%0*d%s"}],"max_tokens":8192,"stream":%t,"model":%q}`,
		promptStart, head, serialWidth, 0, promptEnd, gap > 0, Model)
	wire := fmt.Appendf(nil, "POST "+chatPath+" HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n%s", len(body), body)
	end := bytes.LastIndex(wire, []byte(promptEnd))
	return &request{wire: wire, serial: wire[end-serialWidth : end], headSum: crc32.ChecksumIEEE([]byte(head))}
}

// next moves to the next turn, and returns the checksum of its prompt.
func (r *request) next() uint32 {
	r.turn++
	putDigits(r.serial, r.turn)
	return crc32.Update(r.headSum, crc32.IEEETable, r.serial)
}

// readPrompt is the engine's side of a request.
func readPrompt(body []byte) (sum uint32, gap time.Duration, ok bool) {
	_, prompt, _ := bytes.Cut(body, []byte(promptStart))
	prompt, _, whole := bytes.Cut(prompt, []byte(promptEnd))
	first, _, _ := bytes.Cut(prompt, []byte(" "))
	ms, err := strconv.ParseUint(string(first), 10, 16)
	return crc32.ChecksumIEEE(prompt), time.Duration(ms) * time.Millisecond, whole && err == nil
}

func appendReply(b []byte, sum uint32) []byte {
	b = strconv.AppendUint(append(b, `{"id":"chatcmpl-`...), uint64(sum), 10)
	return append(b, `","object":"chat.completion","created":1700000000,"model":"`+Model+`","choices":[{"index":0,`+
		`"message":{"role":"assistant","content":"It opens at six, half an hour before the first ferry, all the year round."},`+
		`"logprobs":null,"finish_reason":"stop"}],"usage":{"prompt_tokens":250,"total_tokens":268,"completion_tokens":18}}`...)
}

const eventSize = 250

// An event is one stream's buffer of eventSize bytes. It carries its number, and
// the time that it was sent twice over, so that a changed time is a changed byte too.
type event struct{ wire, number, sent, sentAgain []byte }

func newEvent(sum uint32) event {
	const numberWidth, timeWidth = 8, 18
	const tail = `"},"logprobs":null,"finish_reason":null}]}` + "\n\n"
	head := fmt.Sprintf(`data: {"id":"chatcmpl-%08x","object":"chat.completion.chunk","created":1700000000,"model":%q,"choices":[{"index":0,"delta":{"content":"`, sum, Model)
	wire := []byte(head + strings.Repeat(" ", eventSize-len(head)-len(tail)) + tail)
	text := wire[len(head):]
	return event{wire, text[:numberWidth], text[numberWidth:][:timeWidth], text[numberWidth+timeWidth:][:timeWidth]}
}

func (e event) set(number int64, sent time.Duration) {
	putDigits(e.number, number)
	putDigits(e.sent, int64(sent))
	copy(e.sentAgain, e.sent)
}

// ending follows a stream's events and counts them, so that none can be lost unseen.
func ending(events int64) []byte {
	return fmt.Appendf(nil, `data: {"choices":[],"usage":{"prompt_tokens":250,"completion_tokens":%d}}`+"\n\ndata: [DONE]\n\n", events)
}

func putDigits(field []byte, n int64) {
	for i := len(field) - 1; i >= 0; i-- {
		field[i], n = '0'+byte(n%10), n/10
	}
}

// bootTime lets now be compared between processes, at the price of time.Since alone.
var bootTime = func() time.Time {
	var sinceBoot unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &sinceBoot) // this clock always exists
	return time.Now().Add(-time.Duration(sinceBoot.Nano()))
}()

func now() time.Duration { return time.Since(bootTime) }
