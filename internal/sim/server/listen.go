package server

import (
	"errors"
	"net"
	"os"
	"strconv"
	"syscall"
)

const maxSocketPath = 107

// bind claims the address without listening on it. As with vLLM, an address in
// use fails the start at once, and connections are refused until listen.
func bind(o *options) (*os.File, error) {
	family, address, err := socketAddress(o)
	if err != nil {
		return nil, err
	}
	fd, err := syscall.Socket(family, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, osError(err)
	}
	socket := os.NewFile(uintptr(fd), "listener")
	if err = syscall.SetsockoptInt(fd, syscall.SOL_SOCKET, syscall.SO_REUSEADDR, 1); err == nil {
		err = syscall.Bind(fd, address)
	}
	if err != nil {
		socket.Close()
		return nil, osError(err)
	}
	return socket, nil
}

func socketAddress(o *options) (family int, address syscall.Sockaddr, err error) {
	if len(o.uds) > maxSocketPath {
		return 0, nil, traceback("OSError: AF_UNIX path too long")
	} else if o.uds != "" {
		return syscall.AF_UNIX, &syscall.SockaddrUnix{Name: o.uds}, nil
	}
	tcp, err := net.ResolveTCPAddr("tcp", net.JoinHostPort(o.host, strconv.Itoa(o.port)))
	if err != nil {
		return 0, nil, traceback("socket.gaierror: [Errno -2] Name or service not known (%v)", err)
	}
	if ip := tcp.IP.To4(); ip != nil {
		return syscall.AF_INET, &syscall.SockaddrInet4{Addr: [4]byte(ip), Port: tcp.Port}, nil
	}
	return syscall.AF_INET6, &syscall.SockaddrInet6{Addr: [16]byte(tcp.IP), Port: tcp.Port}, nil
}

// listen opens a bound socket. Closing the listener leaves a Unix socket's file
// behind, as vLLM does.
func listen(socket *os.File) (net.Listener, error) {
	if err := syscall.Listen(int(socket.Fd()), 2048); err != nil {
		return nil, osError(err)
	}
	return net.FileListener(socket)
}

// osError words a system call's failure as Python does.
func osError(err error) error {
	errno, _ := errors.AsType[syscall.Errno](err)
	if errno == syscall.EADDRINUSE {
		return failure("port-in-use")
	}
	return traceback("OSError: [Errno %d] %v", int(errno), err)
}
