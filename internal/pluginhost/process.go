package pluginhost

import (
	"context"
	"fmt"
	"io"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/go-plugin"
	"github.com/hashicorp/go-plugin/runner"

	"launcherd/internal/fleet"
	"launcherd/internal/pluginhost/wire"
)

// exitLag is how long after a process's death its children may keep its output open.
const exitLag = 500 * time.Millisecond

// handshakeLine begins with the versions of go-plugin's protocol and of ours.
var handshakeLine = regexp.MustCompile(`^\d+\|(\d{1,9})\|`)

// A process is one run of a plugin's program. It is the runner.Runner of its
// go-plugin client, whose own would wait for ever on a frozen plugin, leave its
// children behind and take the first thing that it prints for the handshake.
type process struct {
	name   string
	cmd    *exec.Cmd
	kill   context.CancelFunc
	output *output
	client *plugin.Client
	meeting

	handshake *io.PipeReader
	version   atomic.Pointer[string] // of our protocol; nil before the handshake
	exited    chan struct{}
	lastWords string // set before exited is closed
}

// newProcess returns a process that is yet to start, and is killed when ctx ends.
func newProcess(ctx context.Context, spec fleet.Plugin, env fleet.Env, out *output) *process {
	ctx, kill := context.WithCancel(ctx)
	cmd := exec.CommandContext(ctx, spec.Command[0], spec.Command[1:]...)
	cmd.Dir, cmd.Env, cmd.WaitDelay = spec.Dir, environOf(env), exitLag
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
	p := &process{name: spec.Name, cmd: cmd, kill: kill, output: out, exited: make(chan struct{})}
	cmd.Cancel = p.killGroup
	p.client = plugin.NewClient(&plugin.ClientConfig{
		HandshakeConfig:  wire.Handshake,
		Plugins:          wire.Plugins(nil),
		AllowedProtocols: []plugin.Protocol{plugin.ProtocolGRPC},
		RunnerFunc:       p.prepare,
		SkipHostEnv:      true,
		SyncStdout:       &lines{each: out.print},
		SyncStderr:       &lines{each: out.print},
		Logger:           hclog.NewNullLogger(),
	})
	return p
}

// connect starts the program and waits for its handshake.
func (p *process) connect() (wire.RouterClient, error) {
	conn, err := p.client.Client()
	if err != nil {
		return nil, p.explain(err)
	}
	router, err := conn.Dispense(wire.Name)
	if err != nil {
		return nil, err
	}
	return router.(wire.RouterClient), nil
}

// explain words a failure to connect for the operator.
func (p *process) explain(err error) error {
	ours := strconv.Itoa(int(wire.Handshake.ProtocolVersion))
	switch theirs := p.version.Load(); {
	case p.socketDir == "":
		return fmt.Errorf("has no folder for its socket (%w): check the daemon's TMPDIR", err)
	case p.cmd.Process == nil:
		return fmt.Errorf("cannot start (%w): check plugins.%s.command", err, p.name)
	case theirs == nil:
		<-p.exited
		return fmt.Errorf("ended before it served (%s): check that plugins.%s.command is a program that calls plugins.Serve, with its right flags; the daemon's log has all that it printed", p.ending(), p.name)
	case *theirs != ours:
		return fmt.Errorf("speaks version %s of the protocol, and this launcherd version %s: build it against this release", *theirs, ours)
	}
	return fmt.Errorf("made a handshake that cannot be used (%s): see docs/plugins.md", p.output.clean(err.Error(), maxQuote))
}

// exit says how a process that was serving has ended.
func (p *process) exit() error {
	return fmt.Errorf("ended (%s): see its output in the daemon's log", p.ending())
}

// exitOr returns err, unless that is only the first sign of the process's death.
func (p *process) exitOr(err error) error {
	select {
	case <-p.exited:
		return p.exit()
	case <-time.After(2 * exitLag):
		return err
	}
}

func (p *process) ending() string {
	if p.lastWords == "" || p.cmd.ProcessState.ExitCode() < 0 { // a signal comes with no words
		return p.cmd.ProcessState.String()
	}
	return fmt.Sprintf("%s, after %q", p.cmd.ProcessState, p.lastWords)
}

// close kills the process and frees all that it had.
func (p *process) close() {
	p.kill()
	p.client.Kill()
	p.meeting.close()
}

func (p *process) killGroup() error { return syscall.Kill(-p.cmd.Process.Pid, syscall.SIGKILL) }

// prepare takes the variables that go-plugin has for the plugin, and a private folder for its socket.
func (p *process) prepare(_ hclog.Logger, template *exec.Cmd, dir string) (runner.Runner, error) {
	short, err := p.open(dir)
	p.cmd.Env = slices.Concat(p.cmd.Env, template.Env, []string{plugin.EnvUnixSocketDir + "=" + short})
	return p, err
}

func (p *process) Start(context.Context) error {
	handshake, announce := io.Pipe()
	var last lastWords
	say := func(line string) {
		last.hear(line)
		p.output.print(line)
	}
	stderr := &lines{each: say}
	stdout := &lines{each: func(line string) {
		if m := handshakeLine.FindStringSubmatch(line); m != nil && p.version.CompareAndSwap(nil, &m[1]) {
			fmt.Fprintln(announce, line)
		} else {
			say(line)
		}
	}}
	p.handshake, p.cmd.Stdout, p.cmd.Stderr = handshake, stdout, stderr

	// Nothing is written to its input, whose end tells a plugin that the daemon is gone.
	if _, err := p.cmd.StdinPipe(); err != nil {
		return err
	}
	if err := p.cmd.Start(); err != nil {
		return err
	}
	go func() {
		_ = p.cmd.Wait() // ProcessState has the outcome
		_ = p.killGroup()
		stdout.flush()
		stderr.flush()
		p.lastWords = p.output.clean(last.line, maxQuote)
		close(p.exited)
		announce.Close()
	}()
	return nil
}

func (p *process) Wait(context.Context) error {
	<-p.exited
	return nil
}

func (p *process) Kill(context.Context) error {
	p.kill()
	return nil
}

// ID is empty until there is a process.
func (p *process) ID() string {
	if p.cmd.Process == nil {
		return ""
	}
	return strconv.Itoa(p.cmd.Process.Pid)
}

func (p *process) Name() string                    { return p.name }
func (p *process) Stdout() io.ReadCloser           { return p.handshake }
func (p *process) Stderr() io.ReadCloser           { return io.NopCloser(strings.NewReader("")) }
func (p *process) Diagnose(context.Context) string { return "" }

func envOf(environ []string) fleet.Env {
	env := fleet.Env{}
	for _, entry := range environ {
		name, text, _ := strings.Cut(entry, "=")
		env.Set(name, text)
	}
	return env
}

func environOf(env fleet.Env) (environ []string) {
	for name, value := range env {
		environ = append(environ, name+"="+value.Text)
	}
	return environ
}
