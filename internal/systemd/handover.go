package systemd

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"syscall"
)

// The hand-over is a promise between releases. A daemon starts its successor with
// an offer in the environment, a stream socket as descriptor 3, and the listeners
// after that. They then take turns to send a line:
//
//	successor    "prepared"  it has what it needs to start, and has changed nothing
//	predecessor  "released"  the state folder and the workers are free
//	successor    "adopted"   it supervises them
//	predecessor  "yours"     the manager has been told, so the successor may serve
//
// In place of either of its lines, a successor may send "failed", then why, and
// exit. If the socket closes early, it exits and leaves the workers as they are.
const (
	protocol      = 1
	offerVariable = "LAUNCHERD_HANDOVER"
	channelFD     = 3

	prepared, released, adopted, yours, failed = "prepared", "released", "adopted", "yours", "failed"

	maxReason = 64 << 10
)

// An Offer is what a successor is told.
type Offer struct {
	StateDir string `json:"state_dir"`

	// Rescue marks a second run of the predecessor's own program, after a successor
	// has failed with the workers already released. It should start if it can at all.
	Rescue bool `json:"rescue,omitempty"`
}

type envelope struct {
	Version int      `json:"version"`
	Sockets []string `json:"sockets"` // the names of descriptors 4 and up
	Offer
}

// A channel is one end of the socket between two daemons.
type channel struct {
	file  *os.File
	lines *bufio.Reader
}

func newChannel(fd int) channel {
	f := os.NewFile(uintptr(fd), "hand-over")
	return channel{f, bufio.NewReader(io.LimitReader(f, maxReason))}
}

// say leaves it to the next expect to find that the other side has gone.
func (c channel) say(line string) { fmt.Fprintln(c.file, line) }

var errGone = errors.New("it has ended")

func (c channel) expect(want string) error {
	line, err := c.lines.ReadString('\n')
	switch line = strings.TrimSuffix(line, "\n"); {
	case errors.Is(err, io.EOF), errors.Is(err, syscall.ECONNRESET):
		return errGone
	case err != nil:
		return err
	case line == failed:
		why, _ := io.ReadAll(c.lines) // whatever came is worth showing
		return errors.New(strings.TrimSpace(string(why)))
	case line != want:
		return fmt.Errorf("it said %.100q where %q was due", line, want)
	}
	return nil
}

// A Predecessor is the daemon that has started this one to take its place.
type Predecessor struct {
	Offer
	channel channel
}

func (m *Manager) meetPredecessor() error {
	text, ok := os.LookupEnv(offerVariable)
	if !ok {
		return nil
	}
	os.Unsetenv(offerVariable)
	var e envelope
	err := json.Unmarshal([]byte(text), &e)
	syscall.CloseOnExec(channelFD)
	m.Predecessor = &Predecessor{e.Offer, newChannel(channelFD)}
	if err != nil || e.Version != protocol {
		return fmt.Errorf("it takes over by version %d of the hand-over, and was offered version %d; `systemctl restart launcherd` starts it, but loads the models anew", protocol, e.Version)
	}
	for i, name := range e.Sockets {
		syscall.CloseOnExec(channelFD + 1 + i)
		m.Sockets[name] = os.NewFile(uintptr(channelFD+1+i), name)
	}
	return nil
}

// AwaitRelease says that this daemon can start, and returns once the state folder is free.
func (p *Predecessor) AwaitRelease() error { return p.turn(prepared, released) }

// AwaitService says that this daemon has the workers, and returns once it is the service.
func (p *Predecessor) AwaitService() error {
	err := p.turn(adopted, yours)
	p.channel.file.Close()
	return err
}

func (p *Predecessor) turn(say, expect string) error {
	p.channel.say(say)
	if err := p.channel.expect(expect); err != nil {
		return fmt.Errorf("cannot take over from the launcherd that was running: %w", err)
	}
	return nil
}

func (p *Predecessor) fail(why error) { p.channel.say(failed + "\n" + why.Error()) }
