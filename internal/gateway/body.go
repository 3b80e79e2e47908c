package gateway

import (
	"math/bits"
	"sync"
)

// Buffers for bodies of up to 1 MiB come in powers of two and are reused, since a
// new one must be cleared, paged in and collected.
const minBufferLog, maxBufferLog = 10, 20

var spareBodies [maxBufferLog + 1]sync.Pool // by the logarithm of their capacity

// A body is a buffer for a request's bytes. Only the handler's goroutine touches
// it, so once that has let go of every slice of it, it can be freed.
type body struct{ bytes []byte }

// roomFor returns the capacity of the buffer that would hold size bytes.
func roomFor(size int64) int64 {
	if size > 1<<maxBufferLog {
		return size
	}
	return 1 << max(bits.Len64(uint64(size-1)), minBufferLog)
}

// spares returns the pool for a capacity that roomFor gave, or nil.
func spares(capacity int64) *sync.Pool {
	if capacity == 0 || capacity > 1<<maxBufferLog {
		return nil
	}
	return &spareBodies[bits.TrailingZeros64(uint64(capacity))]
}

func newBody(capacity int64) *body {
	if pool := spares(capacity); pool != nil {
		if b, ok := pool.Get().(*body); ok {
			return b
		}
	}
	return &body{make([]byte, 0, capacity)}
}

func (b *body) room() int64 { return int64(cap(b.bytes)) }

// grow moves the bytes to a larger buffer.
func (b *body) grow(capacity int64) {
	other := newBody(capacity)
	b.bytes, other.bytes = append(other.bytes, b.bytes...), b.bytes
	other.free()
}

func (b *body) free() {
	if pool := spares(b.room()); pool != nil {
		b.bytes = b.bytes[:0]
		pool.Put(b)
	}
}
