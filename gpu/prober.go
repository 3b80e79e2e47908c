package gpu

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"syscall"
	"time"

	"launcherd/internal/fleet"
)

const probeTimeout = 20 * time.Second

var errHung = errors.New("the NVIDIA driver does not answer; look for Xid errors in dmesg, then reset the GPUs or reboot the node")

// A Prober asks the NVIDIA driver for the node's inventory, through a child
// process. It is safe for concurrent use.
type Prober struct {
	command []string
	turn    chan struct{} // full from a child's start until it is gone, however late that is
}

// NewProber returns a Prober whose child is command, such as "launcherd", "probe".
func NewProber(command ...string) *Prober {
	return &Prober{command: command, turn: make(chan struct{}, 1)}
}

// Probe returns the inventory as it is now. A node with no NVIDIA library or no
// devices is a CPU node.
//
// It returns when ctx ends and after 20 seconds at most, even if the child is stuck
// in the driver where no signal reaches it. No other child starts until that one is gone.
func (p *Prober) Probe(ctx context.Context) (fleet.Inventory, error) {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()

	inv, err := p.await(ctx)
	if errors.Is(err, context.DeadlineExceeded) {
		err = errHung
	}
	if err != nil {
		return fleet.Inventory{}, fmt.Errorf("cannot list the GPUs: %w", err)
	}
	return inv, nil
}

func (p *Prober) await(ctx context.Context) (fleet.Inventory, error) {
	select {
	case p.turn <- struct{}{}:
	case <-ctx.Done():
		return fleet.Inventory{}, ctx.Err()
	}

	type result struct {
		inv fleet.Inventory
		err error
	}
	done := make(chan result, 1)
	go func() {
		inv, err := p.run(ctx)
		<-p.turn
		done <- result{inv, err}
	}()

	select {
	case r := <-done:
		return r.inv, r.err
	case <-ctx.Done():
		return fleet.Inventory{}, ctx.Err()
	}
}

// run blocks for as long as the child lives.
func (p *Prober) run(ctx context.Context) (fleet.Inventory, error) {
	if len(p.command) == 0 {
		return fleet.Inventory{}, errors.New("no probe command was given")
	}
	runtime.LockOSThread() // the kernel sends Pdeathsig when the starting thread ends
	defer runtime.UnlockOSThread()

	var stdout, stderr head
	cmd := exec.CommandContext(ctx, p.command[0], p.command[1:]...)
	cmd.Env = append(os.Environ(), "LD_BIND_NOW=") // go-nvml works only with lazy binding
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }

	err := cmd.Run()
	complaint, _, _ := strings.Cut(string(bytes.TrimSpace(stderr)), "\n")
	_, symbol, lacksSymbol := strings.Cut(complaint, "undefined symbol: ")
	switch {
	case err == nil:
		return parseAnswer(stdout)
	case ctx.Err() != nil:
		return fleet.Inventory{}, ctx.Err()
	case cmd.ProcessState == nil:
		return fleet.Inventory{}, fmt.Errorf("the probe does not start: %w; check that launcherd is installed there", err)
	case lacksSymbol:
		return fleet.Inventory{}, fmt.Errorf("the NVIDIA driver's library lacks %s; upgrade the driver", symbol)
	}
	return fleet.Inventory{}, fmt.Errorf("the probe failed (%w) and said %.200q; check that nvidia-smi works", err, complaint)
}

// parseAnswer reads what package nvmlprobe writes: an inventory, or why there is none.
func parseAnswer(text []byte) (fleet.Inventory, error) {
	var answer struct {
		fleet.Inventory
		Error string `json:"error"`
	}
	err := json.Unmarshal(text, &answer)
	if answer.Error != "" {
		return fleet.Inventory{}, errors.New(answer.Error)
	}
	if err != nil || answer.Version != fleet.InventoryVersion {
		return fleet.Inventory{}, fmt.Errorf("the probe's answer, %.60q, is not an inventory of version %d; install launcherd and launcherctl from one release, and restart launcherd",
			text, fleet.InventoryVersion)
	}
	return answer.Inventory, nil
}

// A head keeps the start of what is written to it.
type head []byte

func (h *head) Write(p []byte) (int, error) {
	*h = append(*h, p[:min(len(p), maxFileBytes-len(*h))]...)
	return len(p), nil
}
