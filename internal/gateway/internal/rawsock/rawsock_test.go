package rawsock_test

import (
	"bytes"
	"crypto/rand"
	"errors"
	"io"
	"net"
	"os"
	"syscall"
	"testing"
	"time"

	"launcherd/internal/gateway/internal/rawsock"
)

func pair(t *testing.T) (wrapped, plain net.Conn) {
	l, err := net.Listen("unix", "@"+rand.Text())
	if err != nil {
		t.Fatal(err)
	}
	defer l.Close()
	if plain, err = net.Dial("unix", l.Addr().String()); err == nil {
		wrapped, err = rawsock.Listener(l).Accept()
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { wrapped.Close(); plain.Close() })
	return wrapped, plain
}

func TestMoreThanTheKernelHoldsPassesBothWaysAtOnce(t *testing.T) {
	wrapped, plain := pair(t)
	want := make([]byte, 4<<20)
	rand.Read(want)
	go func() { _, _ = io.Copy(plain, plain); plain.Close() }()
	go func() {
		_, _ = rawsock.WriteAll(wrapped, [][]byte{want[:10], nil, want[10 : 2<<20], want[2<<20:]})
		_ = wrapped.(interface{ CloseWrite() error }).CloseWrite()
	}()
	if got, err := io.ReadAll(wrapped); err != nil || !bytes.Equal(got, want) {
		t.Errorf("got %d bytes, %v", len(got), err)
	}
}

func TestErrorsAreThoseOfPackageNet(t *testing.T) {
	check := func(err error, op string, want error) {
		t.Helper()
		if got, ok := errors.AsType[*net.OpError](err); !ok || got.Op != op || !errors.Is(err, want) {
			t.Errorf("got %v, want %s: %v", err, op, want)
		}
	}
	wrapped, plain := pair(t)
	_ = wrapped.SetDeadline(time.Now().Add(time.Millisecond))
	_, err := wrapped.Read(make([]byte, 1))
	check(err, "read", os.ErrDeadlineExceeded)
	_, err = wrapped.Write(make([]byte, 16<<20))
	check(err, "write", os.ErrDeadlineExceeded)

	_ = wrapped.SetDeadline(time.Time{})
	plain.Close()
	_, err = wrapped.Write([]byte("x"))
	check(err, "write", syscall.EPIPE)
	wrapped.Close()
	_, err = wrapped.Read(make([]byte, 1))
	check(err, "read", net.ErrClosed)
}

func TestConnectionIsSpoiledByDataOrAClose(t *testing.T) {
	for name, spoil := range map[string]func(net.Conn){
		"data": func(c net.Conn) { _, _ = c.Write([]byte("x")) }, "close": func(c net.Conn) { c.Close() },
	} {
		wrapped, plain := pair(t)
		before := rawsock.Spoiled(wrapped)
		spoil(plain)
		if after := rawsock.Spoiled(wrapped); before || !after {
			t.Errorf("%s: spoiled is %v before and %v after", name, before, after)
		}
	}
}

func TestDelayAcksReachesTheSocket(t *testing.T) {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer l.Close()
	plain, err := net.Dial("tcp", l.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	defer plain.Close()
	raw, _ := plain.(*net.TCPConn).SyscallConn()
	for _, want := range []int{1, 0} {
		var quick int
		_ = raw.Control(func(fd uintptr) {
			quick, err = syscall.GetsockoptInt(int(fd), syscall.IPPROTO_TCP, syscall.TCP_QUICKACK)
		})
		if quick != want || err != nil {
			t.Errorf("TCP_QUICKACK is %d, want %d: %v", quick, want, err)
		}
		rawsock.DelayAcks(rawsock.Wrap(plain))
	}
}
