package slurm

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/prometheus/procfs"

	"launcherd/internal/fleet"
	"launcherd/internal/proctree"
)

const pollEvery = 200 * time.Millisecond

// An eviction is a prolog's wait for its GPUs.
type eviction struct {
	Hooks
	lease     Lease
	inventory fleet.Inventory // as it was at first
	used      []int           // those of the lease's GPUs on which a worker has been seen
}

// An occupant is a worker, or one of its processes.
type occupant struct {
	doing string // such as "m/0 is still draining"; empty if it has no process
	gpus  []int
}

// await returns nil as soon as the GPUs are free, or else what was last in the way.
func (e *eviction) await(ctx context.Context, limit time.Duration) error {
	for deadline := time.Now().Add(limit); ; {
		obstacle := e.look(ctx)
		if obstacle == nil || time.Now().After(deadline) {
			return obstacle
		}
		select {
		case <-time.After(pollEvery):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// look returns what keeps the job from its GPUs now.
//
// A daemon that answers has shown every worker that it began before it knew of
// the lease, and will begin no other there. One that does not answer reads the
// leases when it starts, but its workers outlive it, so processes are looked for too.
func (e *eviction) look(ctx context.Context) error {
	status, silence := e.tell(ctx, e.lease.Name())
	var occupants []occupant
	for _, m := range status.Models {
		for _, w := range m.Workers {
			o := occupant{gpus: w.Devices}
			if w.State.Alive() {
				o.doing = fmt.Sprintf("%s is still %s", w.ID, w.State)
			}
			occupants = append(occupants, o)
		}
	}
	if doing := e.note(append(occupants, e.running(e.inventory)...)); doing != "" && silence != nil {
		return fmt.Errorf("%s, and %w", doing, silence)
	} else if doing != "" {
		return errors.New(doing)
	}
	if len(e.used) == 0 || e.inventory.Kind != fleet.GPU {
		return nil
	}
	inv, err := e.Probe(ctx)
	for _, index := range e.used {
		d, _ := inv.Device(index)
		if held := orphaned(d, exists); held > 0 {
			return fmt.Errorf("%s of GPU %d is still taken although its worker has ended; try `nvidia-smi --gpu-reset -i %[2]d`", humanize.IBytes(uint64(held)), index)
		}
	}
	return err
}

// note takes in which of the lease's GPUs are used, and returns what the first live occupant is doing.
func (e *eviction) note(occupants []occupant) (doing string) {
	for _, o := range occupants {
		for _, index := range o.gpus {
			if !slices.Contains(e.lease.GPUs, index) {
				continue
			}
			if !slices.Contains(e.used, index) {
				e.used = append(e.used, index)
			}
			if doing == "" {
				doing = o.doing
			}
		}
	}
	return doing
}

// orphaned returns how much of a card's memory no live process accounts for, or
// zero if that cannot be told or is no more than the driver keeps for itself.
// Other programs' memory, such as that of a job on another shard, is not ours to free.
func orphaned(d fleet.Device, exists func(pid int) bool) int64 {
	held := d.Memory - d.Free
	for _, p := range d.Processes {
		if exists(p.PID) {
			if p.Memory == 0 {
				return 0
			}
			held -= p.Memory
		}
	}
	if d.Unified || held <= max(d.Memory/20, 1<<30) {
		return 0
	}
	return held
}

func exists(pid int) bool { return proctree.Began(pid) != 0 }

// running returns the processes of the daemon's workers, which carry the folder of
// their records in their environment. Only those of the daemon's own user are read.
func (h Hooks) running(inv fleet.Inventory) (occupants []occupant) {
	records := filepath.Join(h.StateDir, "workers")
	owner, known := ownerOf(records)
	procs, _ := procfs.AllProcs() // without /proc there is nothing to see
	for _, p := range procs {
		if uid, ok := ownerOf("/proc/" + strconv.Itoa(p.PID)); !known || !ok || uid != owner {
			continue
		}
		env, _ := p.Environ() // it may have just ended
		if record, ours := lookup(env, "LAUNCHERD_WORKER="+records+"/"); ours {
			visible, _ := lookup(env, "CUDA_VISIBLE_DEVICES=")
			occupants = append(occupants, occupant{fmt.Sprintf("pid %d of worker %s still runs", p.PID, record), indexes(inv, visible)})
		}
	}
	return occupants
}

func ownerOf(path string) (uid uint32, found bool) {
	info, err := os.Stat(path)
	if err != nil {
		return 0, false
	}
	return info.Sys().(*syscall.Stat_t).Uid, true
}

// lookup returns the rest of the first entry that has a prefix.
func lookup(entries []string, prefix string) (string, bool) {
	for _, entry := range entries {
		if rest, found := strings.CutPrefix(entry, prefix); found {
			return rest, true
		}
	}
	return "", false
}

// indexes reads a worker's CUDA_VISIBLE_DEVICES.
func indexes(inv fleet.Inventory, visible string) (gpus []int) {
	for name := range strings.SplitSeq(visible, ",") {
		if index, found := byUUID(inv, name); found {
			gpus = append(gpus, index)
		} else {
			gpus = append(gpus, expand(name)...)
		}
	}
	return gpus
}
