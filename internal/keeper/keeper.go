// Package keeper lets a job's tasks on one node share one model. The first to ask
// starts a keeper, which tells each how to reach the model and ends with the last.
//
// They meet at an abstract Unix socket. Binding it decides who is first, and it
// leaves no file behind. Anyone may connect to one, so both sides check the other's user.
package keeper

import (
	"context"
	"encoding/json"
	"errors"
	"net"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"launcherd/internal/proctree"
)

const lookEvery = 200 * time.Millisecond // at each task

// A Task is a process that wants the job's model for as long as it lives.
type Task struct {
	PID   int    `json:"pid"`
	Model string `json:"model"`
}

type answer struct {
	Env   []string `json:"env,omitempty"`
	Error string   `json:"error,omitempty"`
}

func isOurs(conn *net.UnixConn) (ours bool) {
	if raw, err := conn.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) {
			peer, err := unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED)
			ours = err == nil && int(peer.Uid) == os.Getuid()
		})
	}
	return ours
}

// Keep answers tasks until the last has ended, or ctx. Each waits for serve,
// which runs meanwhile, to call ready or to fail.
func Keep(ctx context.Context, listener *net.UnixListener, model string, serve func(ctx context.Context, ready func(env []string)) error) {
	ctx, end := context.WithCancel(ctx)
	defer end()
	context.AfterFunc(ctx, func() { listener.Close() })
	k := &keeper{model: model, end: end, known: make(chan struct{})}
	go func() {
		for {
			conn, err := listener.AcceptUnix()
			if errors.Is(err, net.ErrClosed) {
				return
			} else if err == nil {
				go k.attend(ctx, conn)
			}
		}
	}()
	if err := serve(ctx, func(env []string) { k.settle(answer{Env: env}) }); err != nil && ctx.Err() == nil {
		k.settle(answer{Error: err.Error()})
	}
	<-ctx.Done() // so that the job's other tasks hear of a failure, and do not each repeat it
}

type keeper struct {
	model string
	end   func()
	known chan struct{} // closed once there is an answer

	mu     sync.Mutex
	answer *answer
	tasks  int
}

func (k *keeper) settle(a answer) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.answer == nil {
		close(k.known)
	}
	k.answer = &a
}

// attend answers a task, and counts it for as long as it lives.
func (k *keeper) attend(ctx context.Context, conn *net.UnixConn) {
	defer conn.Close()
	var task Task
	if !isOurs(conn) || json.NewDecoder(conn).Decode(&task) != nil {
		return
	}
	k.count(+1)
	defer k.count(-1)
	go func() {
		select {
		case <-k.known:
			if a := k.answerTo(task); ctx.Err() == nil {
				_ = json.NewEncoder(conn).Encode(a) // it fails only for a task that has ended
			}
		case <-ctx.Done():
		}
	}()
	// The kernels of older clusters have no pidfd to wait on.
	for began, tick := proctree.Began(task.PID), time.Tick(lookEvery); began != 0 && proctree.Began(task.PID) == began && ctx.Err() == nil; {
		<-tick
	}
}

func (k *keeper) answerTo(task Task) answer {
	k.mu.Lock()
	defer k.mu.Unlock()
	if task.Model != k.model && k.answer.Error == "" {
		return answer{Error: "this job has another model already, and can have only one: `launcherctl run` starts more"}
	}
	return *k.answer
}

func (k *keeper) count(change int) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.tasks += change; k.tasks == 0 {
		k.end()
	}
}
