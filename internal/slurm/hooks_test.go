package slurm

import (
	"context"
	"encoding/json"
	"errors"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"launcherd/internal/expect"
	"launcherd/internal/fleet"
)

// A bench is hooks with no daemon, and shell scripts for Slurm's commands.
type bench struct {
	Hooks
	t        *testing.T
	warnings []error
}

func newBench(t *testing.T) *bench {
	dir := t.TempDir()
	b := &bench{t: t}
	b.Hooks = Hooks{
		Node: Node{Name: "n1", Conf: dir + "/slurm.conf", Path: dir}, Leases: ownFolder(t), Socket: dir + "/control.sock", StateDir: dir,
		Probe: func(context.Context) (fleet.Inventory, error) { return crossed(), nil },
		Warn:  func(err error) { b.warnings = append(b.warnings, err) },
	}
	b.command("sinfo", "echo idle none")
	b.command("scontrol", `printf '%s|' "$@" >>"$0.log"`)
	return b
}

func (b *bench) command(name, script string) {
	expect.OK(b.t, os.WriteFile(filepath.Join(b.Node.Path, name), []byte("#!/bin/sh\n"+script), 0o755))
}

func (b *bench) updates() string {
	log, _ := os.ReadFile(b.Node.Path + "/scontrol.log")
	return string(log)
}

// worker starts a process that is marked as a worker of the daemon with a state folder.
func (b *bench) worker(stateDir, visible string) {
	expect.OK(b.t, os.MkdirAll(stateDir+"/workers", 0o755))
	cmd := exec.Command("/bin/sh", "-c", "echo; read line")
	cmd.Env = []string{"LAUNCHERD_WORKER=" + stateDir + "/workers/m.0/1", "CUDA_VISIBLE_DEVICES=" + visible}
	in, inErr := cmd.StdinPipe()
	out, outErr := cmd.StdoutPipe()
	expect.OK(b.t, errors.Join(inErr, outErr, cmd.Start()))
	b.t.Cleanup(func() { in.Close(); _ = cmd.Wait() })
	_, err := out.Read(make([]byte, 1)) // until then its environment may not show
	expect.OK(b.t, err)
}

func TestWithNoDaemonThePrologFailsOnlyWhereAWorkerIsLeft(t *testing.T) {
	b := newBench(t)
	b.worker(b.StateDir, "1,GPU-c")
	b.worker(t.TempDir(), "0") // a job's own
	expect.OK(t, b.Prolog(t.Context(), Job{ID: 1, gpus: []int{0, 3}}, 0))
	expect.Equal(t, "updates", b.updates(), "")

	err := b.Prolog(t.Context(), Job{ID: 2, gpus: []int{2}}, 0)
	if err == nil || !strings.Contains(err.Error(), "of worker m.0/1 still runs, and launcherd is not running") {
		t.Fatalf("the error is %v", err)
	}
	expect.Equal(t, "updates", b.updates(), "update|NodeName=n1|State=DRAIN|Reason=launcherd prolog: "+err.Error()+"|")

	b.Epilog(t.Context(), Job{ID: 2})
	b.Epilog(t.Context(), Job{ID: 3})
	expect.Equal(t, "holds", holds(b.Leases.Ledger(b.Socket, b.StateDir)), "job 1|||job 1")
	expect.Equal(t, "warnings", len(b.warnings), 0)
}

func TestFaultsThatLeaveTheGPUsFreeDrainNoNode(t *testing.T) {
	b := newBench(t)
	expect.OK(t, os.WriteFile(b.Node.Conf, []byte("TaskPlugin=task/cgroup"), 0o644))
	expect.OK(t, os.WriteFile(b.Node.Path+"/cgroup.conf", []byte("ConstrainDevices=yes"), 0o644))
	b.Leases.dir = "/dev/null/leases"
	b.Probe = func(context.Context) (fleet.Inventory, error) { return fleet.Inventory{}, errors.New("no driver") }
	expect.OK(t, b.Prolog(t.Context(), Job{ID: 1, gpus: []int{0}}, 0))
	expect.Equal(t, "warnings, of the driver, slurmd and the lease", len(b.warnings), 3)
}

// Under RunInJob the prolog's driver shows only the job's card, as GPU 0.
func TestAConfinedPrologGoesByTheDaemonsNumbers(t *testing.T) {
	b := newBench(t)
	expect.OK(t, os.WriteFile(b.Node.Conf, []byte("TaskPlugin=task/cgroup\nPrologFlags=RunInJob"), 0o644))
	expect.OK(t, os.WriteFile(b.Node.Path+"/cgroup.conf", []byte("ConstrainDevices=yes"), 0o644))
	b.command("slurmd", "echo Gres Name=gpu Count=4 File=/dev/nvidia[0-3]")
	card := crossed().Devices[2]
	card.Index = 0
	b.Probe = func(context.Context) (fleet.Inventory, error) {
		return fleet.Inventory{Kind: fleet.GPU, Devices: []fleet.Device{card}}, nil
	}
	listener, err := net.Listen("unix", b.Socket)
	expect.OK(t, err)
	daemon := http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _ = json.NewEncoder(w).Encode(crossed()) })}
	go daemon.Serve(listener) //nolint:errcheck // it ends when it is closed
	defer daemon.Close()

	expect.OK(t, b.Prolog(t.Context(), Job{ID: 1, gpus: []int{*card.Minor}}, 0))
	expect.Equal(t, "holds", holds(b.Leases.Ledger(b.Socket, b.StateDir)), "||job 1|")
}

func TestTheHealthCheckTakesBackOnlyItsOwnDrain(t *testing.T) {
	const fault = "launcherd healthcheck: GPU 1 is quarantined (Xid 79)"
	const drain, resume = "update|NodeName=n1|State=DRAIN|Reason=" + fault + "|", "update|NodeName=n1|State=RESUME|"
	well, sick := crossed().Devices, crossed().Devices
	well[1].Hold = fleet.Hold{Kind: fleet.Cordon, Reason: "cordoned"}
	sick[1].Hold = fleet.Hold{Kind: fleet.Quarantine, Reason: "quarantined (Xid 79)"}
	for _, c := range []struct {
		node string
		gpus []fleet.Device
		want string
	}{
		{"idle none", well, ""},
		{"mixed none", sick, drain},
		{"drained " + fault, sick, ""},
		{"draining launcherd healthcheck: GPU 0 is quarantined", sick, drain},
		{"drained " + fault, well, resume},
		{"drained " + fault, nil, ""},
		{"down " + fault, well, ""},
		{"drained new fans", sick, ""},
		{"drained new fans", well, ""},
		{"drained launcherd prolog: GPU 0 was not freed", well, ""},
	} {
		b := newBench(t)
		b.command("sinfo", "echo '"+c.node+"'; echo '"+c.node+"'")
		done, err := b.Judge(t.Context(), c.gpus)
		expect.OK(t, err)
		expect.Equal(t, c.node, b.updates(), c.want)
		expect.Equal(t, c.node+" is reported", done != "", c.want != "")
	}
}

func TestAJobHasLeftOnlyIfItCannotBeHidden(t *testing.T) {
	const unknown = "echo slurm_load_jobs error: Invalid job id specified >&2; exit 1"
	for name, c := range map[string]struct {
		squeue, private   string
		root, left, doubt bool
	}{
		"it runs":                  {squeue: "echo 71; echo 7"},
		"only its array's others":  {squeue: "echo 71", left: true},
		"it is long forgotten":     {squeue: unknown, private: "usage", left: true},
		"it may be hidden":         {squeue: unknown, private: "jobs,usage", doubt: true},
		"nothing hides from root":  {squeue: unknown, private: "jobs", root: true, left: true},
		"the controller is silent": {squeue: "echo Unable to contact slurm controller >&2; exit 1", root: true, doubt: true},
	} {
		b := newBench(t)
		b.command("squeue", c.squeue)
		b.command("scontrol", "echo 'PrivateData             = "+c.private+"'")
		left, err := b.Node.left(t.Context(), 7, c.root)
		expect.Equal(t, name, []bool{left, err != nil}, []bool{c.left, c.doubt})
	}
}

func TestASweepRemovesOnlyTheLeasesOfJobsThatHaveLeft(t *testing.T) {
	b := newBench(t)
	b.command("squeue", "echo 2")
	for job := range uint32(3) {
		expect.OK(t, b.Leases.take(Lease{Job: job, GPUs: []int{int(job)}, Taken: time.Now(), Node: b.Node, Daemon: b.Socket}))
	}
	swept, err := b.Sweep(t.Context())
	expect.OK(t, err)
	expect.Equal(t, "swept", len(swept), 2)
	expect.Equal(t, "holds", holds(b.Leases.Ledger(b.Socket, b.StateDir)), "||job 2|")
}
