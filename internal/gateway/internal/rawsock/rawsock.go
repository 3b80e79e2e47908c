// Package rawsock reads and writes sockets without telling the Go scheduler.
//
// An ordinary system call may block, so the runtime wakes its monitor thread to
// watch it, and hands the caller's processor to another thread if it lasts. A
// send over loopback lasts that long, but a socket of package net never blocks,
// so all that is waste. Waiting and deadlines still go through the runtime's poller.
package rawsock

import (
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"syscall"
	"unsafe"
)

// Listener returns a listener whose connections are wrapped.
func Listener(l net.Listener) net.Listener { return listener{l} }

type listener struct{ net.Listener }

func (l listener) Accept() (net.Conn, error) {
	c, err := l.Listener.Accept()
	return Wrap(c), err
}

// A socket is a TCP or Unix connection.
type socket interface {
	net.Conn
	syscall.Conn
	CloseWrite() error
}

// Wrap returns a connection that behaves as c does. One that is no socket is returned as it is.
func Wrap(c net.Conn) net.Conn {
	s, ok := c.(socket)
	if !ok {
		return c
	}
	raw, err := s.SyscallConn()
	if err != nil {
		return c
	}
	w := &conn{socket: s, raw: raw}
	w.in.try, w.out.try = w.in.receive, w.out.send
	return w
}

type conn struct {
	socket
	raw     syscall.RawConn
	in, out transfer
}

// A transfer holds one direction's arguments and results, so that a call allocates no closure.
type transfer struct {
	sync.Mutex
	try   func(fd uintptr) (done bool)
	data  []byte
	n     int
	errno syscall.Errno
}

func (c *conn) Read(p []byte) (int, error) {
	if len(p) == 0 {
		return 0, nil
	}
	n, err := c.in.run(c.raw.Read, p)
	if err != nil {
		return 0, c.failure("read", err)
	}
	if n == 0 {
		return 0, io.EOF
	}
	return n, nil
}

func (c *conn) Write(p []byte) (int, error) {
	n, err := c.out.run(c.raw.Write, p)
	if err != nil {
		return n, c.failure("write", err)
	}
	return n, nil
}

// failure words an error as package net does, since net/http goes by its form.
func (c *conn) failure(op string, err error) error {
	if polled, ok := errors.AsType[*net.OpError](err); ok {
		polled.Op = op
		return polled
	}
	local := c.LocalAddr()
	return &net.OpError{Op: op, Net: local.Network(), Source: local, Addr: c.RemoteAddr(), Err: os.NewSyscallError(op, err)}
}

func (t *transfer) run(poll func(func(uintptr) bool) error, data []byte) (int, error) {
	t.Lock()
	defer t.Unlock()
	t.data, t.n, t.errno = data, 0, 0
	err := poll(t.try)
	if t.data = nil; err == nil && t.errno != 0 {
		err = t.errno
	}
	return t.n, err
}

func (t *transfer) receive(fd uintptr) bool {
	t.n, t.errno = call(syscall.SYS_RECVFROM, fd, t.data, 0)
	return t.errno != syscall.EAGAIN
}

func (t *transfer) send(fd uintptr) bool {
	t.errno = 0
	for n := 0; t.n < len(t.data) && t.errno == 0; t.n += n {
		n, t.errno = call(syscall.SYS_SENDTO, fd, t.data[t.n:], syscall.MSG_NOSIGNAL)
	}
	return t.errno != syscall.EAGAIN
}

// WriteAll writes pieces in turn. A wrapped connection takes as much as it has room for in one call.
func WriteAll(c net.Conn, pieces [][]byte) (sent int, err error) {
	if w, ok := c.(*conn); ok {
		sent = w.offer(pieces)
	}
	skip := sent
	for _, piece := range pieces {
		if skip < len(piece) {
			n, err := c.Write(piece[skip:])
			if sent += n; err != nil {
				return sent, err
			}
		}
		skip = max(0, skip-len(piece))
	}
	return sent, nil
}

// offer writes what it can without waiting. It leaves any failure for the next write to meet.
func (c *conn) offer(pieces [][]byte) (sent int) {
	vector := make([]syscall.Iovec, len(pieces))
	for i, piece := range pieces {
		vector[i].Base = unsafe.SliceData(piece)
		vector[i].SetLen(len(piece))
	}
	_ = c.raw.Write(func(fd uintptr) bool {
		n, _, errno := syscall.RawSyscall(syscall.SYS_WRITEV, fd, uintptr(unsafe.Pointer(unsafe.SliceData(vector))), uintptr(len(vector)))
		if errno == 0 {
			sent = int(n)
		}
		return true
	})
	return sent
}

// Spoiled reports whether the peer of a wrapped connection has closed it or sent
// something unread. It does not wait.
func Spoiled(c net.Conn) bool {
	w, ok := c.(*conn)
	if !ok {
		return false
	}
	var errno syscall.Errno
	err := w.raw.Control(func(fd uintptr) { _, errno = call(syscall.SYS_RECVFROM, fd, make([]byte, 1), syscall.MSG_PEEK) })
	return err != nil || errno != syscall.EAGAIN
}

// DelayAcks lets a wrapped TCP connection acknowledge small segments in pairs.
// The kernel otherwise answers each as it is read, which on loopback costs half as
// much as passing it on. It takes the setting back at the peer's first pause, so a
// peer that waits for acknowledgements before it sends is held up once, for 40 ms.
func DelayAcks(c net.Conn) {
	if w, ok := c.(*conn); ok {
		_ = w.raw.Control(delayAcks)
	}
}

func delayAcks(fd uintptr) {
	_ = syscall.SetsockoptInt(int(fd), syscall.IPPROTO_TCP, syscall.TCP_QUICKACK, 0) // a Unix socket refuses, and has none to send
}

func call(trap, fd uintptr, data []byte, flags uintptr) (int, syscall.Errno) {
	for {
		n, _, errno := syscall.RawSyscall6(trap, fd, uintptr(unsafe.Pointer(&data[0])), uintptr(len(data)), flags, 0, 0)
		switch errno {
		case 0:
			return int(n), 0
		case syscall.EINTR:
		default:
			return 0, errno
		}
	}
}
