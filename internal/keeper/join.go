package keeper

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"syscall"
	"time"
)

const joinTries = 20

// Join returns the environment for a task of the named job. If the job has no
// keeper yet, it calls start, which must get one to call Keep on the listener.
func Join(ctx context.Context, job string, task Task, start func(listener *os.File) error) (env []string, err error) {
	address := &net.UnixAddr{Net: "unix", Name: fmt.Sprintf("@launcherd/%d/%s", os.Getuid(), job)}
	// A keeper whose last task has just ended hangs up, and one that is about to listen refuses.
	for range joinTries {
		var a answer
		switch a, err = ask(ctx, address, task, start); {
		case ctx.Err() != nil:
			return nil, ctx.Err()
		case a.Error != "":
			return nil, errors.New(a.Error)
		case !errors.As(err, new(unanswered)):
			return a.Env, err
		}
		time.Sleep(lookEvery)
	}
	return nil, fmt.Errorf("the process that keeps the job's model does not answer: %w", err)
}

type unanswered struct{ error }

func ask(ctx context.Context, address *net.UnixAddr, task Task, start func(*os.File) error) (a answer, err error) {
	listener, err := net.ListenUnix("unix", address)
	if err == nil {
		defer listener.Close()
	} else if !errors.Is(err, syscall.EADDRINUSE) {
		return a, err
	}
	conn, err := net.DialUnix("unix", nil, address)
	if err != nil {
		return a, unanswered{err}
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	if !isOurs(conn) {
		return a, fmt.Errorf("another user holds the socket %s: tell the administrator, and submit the job again", address.Name)
	}
	if err := json.NewEncoder(conn).Encode(task); err != nil {
		return a, unanswered{err}
	}
	if listener != nil {
		if err := handOver(listener, start); err != nil {
			return a, err
		}
	}
	switch err := json.NewDecoder(conn).Decode(&a); {
	case err == nil:
		return a, nil
	case listener != nil: // to start another would only load the model again
		return a, errors.New("the process that keeps the job's model has died: the job may be out of memory")
	default:
		return a, unanswered{err}
	}
}

func handOver(listener *net.UnixListener, start func(*os.File) error) error {
	defer listener.Close()
	file, err := listener.File()
	if err != nil {
		return err
	}
	defer file.Close()
	return start(file)
}
