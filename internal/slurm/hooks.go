package slurm

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"launcherd/internal/api"
	"launcherd/internal/fleet"
)

// answerLimit is how long a hook waits for a daemon that listens and does not answer, as in a restart.
const answerLimit = 5 * time.Second

// What the reasons begin with for which the hooks drain a node. Only the health check's are ever taken back.
const (
	prologMark = "launcherd prolog: "
	healthMark = "launcherd healthcheck: "
)

// Hooks are what slurmd runs as root, about one daemon.
type Hooks struct {
	Node     Node
	Leases   Folder
	Socket   string // the daemon's control socket
	StateDir string
	Probe    func(context.Context) (fleet.Inventory, error)
	Warn     func(error) // takes what goes wrong and is no reason to stop
}

// Prolog leases a job's GPUs, and returns once the daemon's workers have left
// them. It fails only if they have not within the limit, and then drains the node.
func (h Hooks) Prolog(ctx context.Context, job Job, limit time.Duration) error {
	if len(job.gpus) == 0 {
		return nil
	}
	if h.Node.runsHooksInJobs() {
		job, h.Probe = h.identify(ctx, job), h.daemonsInventory
	}
	inv, err := h.Probe(ctx)
	if err != nil {
		h.Warn(err)
	}
	lease := Lease{Job: job.ID, GPUs: job.cards(h.numbering(ctx), inv), Taken: time.Now(), Node: h.Node, Daemon: h.Socket}
	if len(lease.GPUs) == 0 {
		return nil
	}
	e := eviction{Hooks: h, lease: lease, inventory: inv}
	e.note(h.running(inv)) // now, since they may be gone by the daemon's first answer
	if err := h.Leases.take(lease); err != nil {
		h.Warn(fmt.Errorf("cannot write the lease: %w", err))
	}
	if err = e.await(ctx, limit); err == nil || ctx.Err() != nil {
		return err
	}
	err = fmt.Errorf("GPU %s was not freed for job %d in %s: %w", fleet.JoinIndexes(lease.GPUs), job.ID, limit, err)
	// Left to itself, Slurm would give "Prolog error" as the reason.
	return errors.Join(err, h.drain(ctx, prologMark+oneLine(err.Error())))
}

// identify is for a prolog that is confined with its job. The driver shows it only
// the job's GPUs, numbered from zero, so their UUIDs are all that it can go by.
func (h Hooks) identify(ctx context.Context, job Job) Job {
	if own, _ := h.Probe(ctx); len(own.Devices) == len(job.gpus) { // otherwise there are still Slurm's numbers
		job.names = nil
		for _, d := range own.Devices {
			job.names = append(job.names, d.UUID)
		}
	}
	return job
}

func (h Hooks) daemonsInventory(ctx context.Context) (fleet.Inventory, error) {
	hardware, err := ask(ctx, h.Socket, (*api.Client).Devices)
	return hardware.Inventory, err
}

func (h Hooks) numbering(ctx context.Context) numbering {
	if !h.Node.confines() {
		return numbering{}
	}
	minors, err := h.Node.minors(ctx)
	if err != nil {
		h.Warn(fmt.Errorf("cannot tell the GPUs' device files, so both usual orders are assumed: %w", err))
	}
	return numbering{true, minors}
}

// Epilog gives back the GPUs of a job, which need not have any.
func (h Hooks) Epilog(ctx context.Context, job Job) {
	had, err := h.Leases.release(job.ID)
	if err != nil {
		h.Warn(fmt.Errorf("cannot remove the lease: %w", err))
	}
	if had {
		_, _ = h.tell(ctx, "") // a daemon that misses this soon looks for itself
	}
}

// tell has the daemon read the leases.
func (h Hooks) tell(ctx context.Context, lease string) (api.Status, error) {
	return ask(ctx, h.Socket, func(c *api.Client, ctx context.Context) (api.Status, error) { return c.HeedLeases(ctx, lease) })
}

// ask uses a new connection each time, since another daemon may have taken over.
func ask[T any](ctx context.Context, socket string, question func(*api.Client, context.Context) (T, error)) (T, error) {
	ctx, cancel := context.WithTimeout(ctx, answerLimit)
	defer cancel()
	client := api.NewClient(socket)
	defer client.Close()
	return question(client, ctx)
}

// drain leaves alone a node that someone else has taken out of service.
func (h Hooks) drain(ctx context.Context, reason string) error {
	now, err := h.Node.standing(ctx)
	if err != nil || !now.ours() {
		return err
	}
	return h.Node.update(ctx, reason)
}

func (s standing) ours() bool {
	return s.reason == "" || strings.HasPrefix(s.reason, healthMark) && strings.HasPrefix(s.state, "drain")
}

// Judge drains the node while any of its GPUs is quarantined, and resumes it
// afterwards. It returns what it has done, if anything.
func (h Hooks) Judge(ctx context.Context, gpus []fleet.Device) (string, error) {
	if len(gpus) == 0 { // a driver that shows none vouches for none
		return "", nil
	}
	var faults []string
	for _, d := range gpus {
		if d.Hold.Kind == fleet.Quarantine {
			faults = append(faults, fmt.Sprintf("GPU %d is %s", d.Index, oneLine(d.Hold.Reason)))
		}
	}
	reason, done := "", "resumed "+h.Node.Name+": no GPU is quarantined any more"
	if all := strings.Join(faults, "; "); all != "" {
		reason, done = healthMark+all, "drained "+h.Node.Name+": "+all
	}
	now, err := h.Node.standing(ctx)
	if err != nil || !now.ours() || now.reason == reason {
		return "", err
	}
	if err := h.Node.update(ctx, reason); err != nil {
		return "", err
	}
	return done, nil
}

// Sweep removes the leases whose epilog was lost, and returns them. The daemon
// cannot remove them, and under PrivateData cannot tell them either.
func (h Hooks) Sweep(ctx context.Context) (swept []Lease, _ error) {
	leases, faults := h.Leases.read()
	for _, l := range leases {
		if l.Daemon != h.Socket {
			continue
		}
		left, err := l.Node.left(ctx, l.Job, true)
		if left {
			err = h.Leases.remove(l.Name())
		}
		if err != nil { // the controller may be down, and each question would take as long
			return swept, errors.Join(faults, err)
		} else if left {
			swept = append(swept, l)
		}
	}
	return swept, faults
}
