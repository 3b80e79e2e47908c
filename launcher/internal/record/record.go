// Package record keeps each attempt of each worker in a folder of its own:
//
//	WORKER/ATTEMPT/spec.json   what was started; written by the daemon
//	               lock        held for as long as the shim lives
//	               pids.json   written by the shim once the engine runs
//	               output.log  and output.log.1, the part before it
//	               ready.json  written by the daemon once the engine has proved itself
//	               delisted    an empty file, made before the daemon has a Dynamo process drain itself
//	               stopping    an empty file, made before the daemon asks the shim to end
//	               exit.json   written by the shim once the whole tree is gone
//	               reported    an empty file, made once a daemon has dealt with the end
//
// These folders are all that a daemon knows of its workers, so it takes over
// from a daemon that crashed in the same way as it starts for the first time.
package record

import (
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"launcherd/internal/engine/container"
	"launcherd/internal/fleet"
	"launcherd/internal/stored"
)

// version is that of a record's files. A shim outlives upgrades, so what it
// writes under this version has to stay readable.
const version = 1

// A Record is the folder of one attempt.
type Record struct{ Dir string }

// A Spec is what an attempt was started as. It holds no secret.
type Spec struct {
	Attempt     fleet.Attempt   `json:"attempt"`
	Placement   fleet.Placement `json:"placement"`
	Role        fleet.Role      `json:"role,omitempty"`
	Digest      string          `json:"digest"`          // of the model's settings
	Share       float64         `json:"share,omitempty"` // of each device's memory, where the model's own flags set that
	Bench       int             `json:"bench,omitempty"` // nonzero if it was started for a sweep
	Argv        []string        `json:"argv"`
	Dir         string          `json:"dir"`
	Address     fleet.Address   `json:"address"`
	Scratch     string          `json:"scratch"`
	MetricsPort int             `json:"metrics_port"`
	Slots       int             `json:"slots,omitempty"`
	Started     time.Time       `json:"started"`

	Container *container.Handle `json:"container,omitempty"` // in which Argv runs
}

// HostArgv returns the command line that the shim runs.
func (s Spec) HostArgv() []string {
	if s.Container != nil {
		return s.Container.Argv
	}
	return s.Argv
}

// PIDs are an attempt's processes. They mean something only while its lock is held.
type PIDs struct {
	Shim   int `json:"shim"`
	Engine int `json:"engine"`
}

// Ready is what a daemon that takes over needs, to route to an engine without asking it.
type Ready struct {
	At    time.Time         `json:"at"`
	Cards []json.RawMessage `json:"cards"` // the entries of its /v1/models

	Revision string `json:"revision,omitempty"` // the commit of its weights, if they are from the hub
	Instance string `json:"instance,omitempty"` // its id in a Dynamo deployment
}

func (r Record) path(name string) string { return filepath.Join(r.Dir, name) }

// Spec reads the record's spec.
func (r Record) Spec() (Spec, error) { return stored.Read[Spec](r.path("spec.json"), version) }

// PIDs reads what WritePIDs wrote.
func (r Record) PIDs() (PIDs, error) { return stored.Read[PIDs](r.path("pids.json"), version) }

// WritePIDs records the attempt's processes.
func (r Record) WritePIDs(p PIDs) error { return stored.Write(r.path("pids.json"), version, p) }

// Ready reads what WriteReady wrote.
func (r Record) Ready() (Ready, error) { return stored.Read[Ready](r.path("ready.json"), version) }

// WriteReady records that the engine serves.
func (r Record) WriteReady(ready Ready) error {
	return stored.Write(r.path("ready.json"), version, ready)
}

// MarkStopping records that the engine's end is asked for.
func (r Record) MarkStopping() error { return r.mark("stopping") }

// Stopping reports whether MarkStopping has been called.
func (r Record) Stopping() bool { return r.has("stopping") }

// MarkReported records that the attempt's end needs no further event.
func (r Record) MarkReported() error { return r.mark("reported") }

// Reported reports whether MarkReported has been called.
func (r Record) Reported() bool { return r.has("reported") }

// MarkDelisted records that the engine has been told to take no more requests.
func (r Record) MarkDelisted() error { return r.mark("delisted") }

// Delisted reports whether MarkDelisted has been called.
func (r Record) Delisted() bool { return r.has("delisted") }

func (r Record) mark(name string) error { return os.WriteFile(r.path(name), nil, stored.Mode) }

func (r Record) has(name string) bool {
	_, err := os.Stat(r.path(name))
	return err == nil
}

// Exit reads what WriteExit wrote. With the lock free and no exit, the shim was killed.
func (r Record) Exit() (fleet.Exit, error) {
	return stored.Read[fleet.Exit](r.path("exit.json"), version)
}

// WriteExit records how the engine ended.
func (r Record) WriteExit(e fleet.Exit) error { return stored.Write(r.path("exit.json"), version, e) }

// Lock takes the record's lock and returns the file that holds it. The daemon
// takes it and hands it to the shim, so that there is no moment in which a
// starting worker looks ended.
func (r Record) Lock() (*os.File, error) { return r.flock(os.O_CREATE, unix.LOCK_EX) }

// Running reports whether the shim lives.
func (r Record) Running() bool {
	f, err := r.flock(0, unix.LOCK_SH|unix.LOCK_NB)
	if err == nil {
		f.Close()
	}
	return errors.Is(err, unix.EWOULDBLOCK)
}

// Wait returns once the shim has ended.
func (r Record) Wait() error {
	f, err := r.flock(0, unix.LOCK_SH)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	return f.Close()
}

func (r Record) flock(flag, how int) (*os.File, error) {
	f, err := os.OpenFile(r.path("lock"), os.O_RDONLY|flag, stored.Mode)
	if err != nil {
		return nil, err
	}
	for err = unix.EINTR; errors.Is(err, unix.EINTR); {
		err = unix.Flock(int(f.Fd()), how)
	}
	if err != nil {
		f.Close()
		return nil, err
	}
	return f, nil
}
