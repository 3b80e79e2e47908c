package main

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"launcherd/internal/bench/load"
)

const stopGrace = 30 * time.Second

// A rig is a scratch folder and the processes of one measurement.
type rig struct {
	dir       string
	processes []*process
}

type process struct {
	*exec.Cmd
	log    string
	stop   os.Signal
	exited chan struct{}
}

func newRig() (*rig, error) {
	dir, err := os.MkdirTemp("", "bench")
	return &rig{dir: dir}, err
}

func (r *rig) path(name string) string { return filepath.Join(r.dir, name) }

// start runs a program until the rig is closed, when it is sent stop.
func (r *rig) start(stop syscall.Signal, env []string, argv ...string) (*process, error) {
	log, err := os.CreateTemp(r.dir, "*.log")
	if err != nil {
		return nil, err
	}
	defer log.Close()
	p := &process{exec.Command(argv[0], argv[1:]...), log.Name(), stop, make(chan struct{})}
	p.Env, p.Stdout, p.Stderr = append([]string{"PATH=" + os.Getenv("PATH")}, env...), log, log
	p.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: stop}
	if err := p.Start(); err != nil {
		return nil, fmt.Errorf("%w; `make bench` builds and installs what is measured", err)
	}
	go func() {
		_ = p.Wait() // an early exit shows in await, or in the replies
		close(p.exited)
	}()
	r.processes = append(r.processes, p)
	return p, nil
}

func (r *rig) close() {
	for _, p := range slices.Backward(r.processes) {
		_ = p.Process.Signal(p.stop)
		kill := time.AfterFunc(stopGrace, func() { _ = p.Process.Kill() })
		<-p.exited
		kill.Stop()
	}
	os.RemoveAll(r.dir)
}

// await polls until ready returns nil.
func (p *process) await(ctx context.Context, patience time.Duration, ready func() error) error {
	for timeout := time.After(patience); ; {
		err := ready()
		if err == nil {
			return nil
		}
		select {
		case <-time.After(20 * time.Millisecond):
			continue
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-p.exited:
			err = fmt.Errorf("it ended with %v", p.ProcessState)
		case <-timeout:
		}
		log, _ := os.ReadFile(p.log)
		return fmt.Errorf("%s did not start: %w\n%s", p.Path, err, log[max(0, len(log)-2000):])
	}
}

// usage covers all the process's threads and none of its children.
func (p *process) usage() (load.Usage, error) {
	// This is clock_getcpuclockid(3), which counts nanoseconds where /proc counts ticks.
	var cpu unix.Timespec
	if err := unix.ClockGettime(int32(^p.Process.Pid<<3|2), &cpu); err != nil {
		return load.Usage{}, fmt.Errorf("cannot read the CPU time of %s: %w", p.Path, err)
	}
	proc, err := procfs.NewProc(p.Process.Pid)
	if err != nil {
		return load.Usage{}, err
	}
	memory, err := proc.ProcSMapsRollup()
	return load.Usage{CPU: time.Duration(cpu.Nano()), Resident: int64(memory.Rss)}, err
}

// freePorts returns loopback ports that were free a moment ago.
func freePorts(n int) (ports []string, err error) {
	for range n {
		l, err := net.Listen("tcp", loopback("0"))
		if err != nil {
			return nil, err
		}
		defer l.Close()
		_, port, _ := net.SplitHostPort(l.Addr().String())
		ports = append(ports, port)
	}
	return ports, nil
}

func loopback(port string) string { return "127.0.0.1:" + port }
