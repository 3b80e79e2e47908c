package gateway

import (
	"sync"
	"time"

	"launcherd/internal/gateway/internal/upstream"
)

// keepAliveEvery is well within the minute after which proxies commonly cut a silent reply.
const keepAliveEvery = 15 * time.Second

// keepAlive sends the client a comment now and then while the handler waits. The
// call belongs to a timer until stop has returned, so the handler must leave the
// client alone meanwhile; that is also why no comment can fall inside an event.
//
// The first comment opens the stream with the headers of reply. Where reply is
// nil, comments go only to a stream that is open already.
func (c *call) keepAlive(reply *upstream.Reply) (stop func()) {
	if reply == nil && !c.stream {
		return func() {}
	}
	var beat struct {
		sync.Mutex
		timer   *time.Timer
		stopped bool
	}
	beat.Lock()
	defer beat.Unlock()
	beat.timer = time.AfterFunc(keepAliveEvery, func() {
		beat.Lock()
		defer beat.Unlock()
		if beat.stopped {
			return
		}
		c.openStream(reply)
		if c.client.write([]byte(": keep-alive\n\n")) == nil { // a failure ends the request's context, and so the wait
			beat.timer.Reset(keepAliveEvery)
		}
	})
	return func() {
		beat.Lock()
		defer beat.Unlock()
		beat.stopped = true
		beat.timer.Stop()
	}
}
