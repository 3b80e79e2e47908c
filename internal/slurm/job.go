package slurm

import (
	"errors"
	"os"
	"slices"
	"strconv"
	"strings"

	"launcherd/internal/fleet"
)

// A Job is all that the hooks read of one. None of it is the user's text.
type Job struct {
	ID    uint32
	gpus  []int    // places in Slurm's list of the node's GPUs
	names []string // for CUDA, one for each: the same number or, where Slurm knows it, a UUID
}

// ThisJob returns the job that a prolog or an epilog is run for.
func ThisJob() (Job, error) {
	id, err := strconv.ParseUint(os.Getenv("SLURM_JOB_ID"), 10, 32)
	if err != nil {
		return Job{}, errors.New("SLURM_JOB_ID names no job: this command is for slurmd to run")
	}
	return Job{uint32(id), expand(os.Getenv("SLURM_JOB_GPUS")), strings.Split(os.Getenv("CUDA_VISIBLE_DEVICES"), ",")}, nil
}

// A numbering is how Slurm's numbers lead to cards.
type numbering struct {
	confined bool  // to its device files, so that those decide. Otherwise CUDA is given the number
	minors   []int // by Slurm's number, as far as they are known
}

// cards returns the GPUs that the job will compute on, as nvidia-smi numbers
// them. Where there is more than one reading, it returns them all.
func (j Job) cards(n numbering, inv fleet.Inventory) (cards []int) {
	for i, number := range j.gpus {
		var name string
		if i < len(j.names) {
			name = j.names[i]
		}
		named, isNamed := byUUID(inv, name)
		switch {
		case strings.HasPrefix(name, "MIG-"): // no worker runs on a card that is split up
		case isNamed && n.confined:
			cards = append(cards, named)
		case isNamed: // the job may be given either
			cards = append(cards, named, number)
		case !n.confined:
			cards = append(cards, number)
		case number < len(n.minors) && n.minors[number] != unknownMinor:
			cards = append(cards, byMinor(inv, n.minors[number]))
		default:
			cards = append(cards, number, byMinor(inv, number))
		}
	}
	slices.Sort(cards)
	return slices.Compact(cards)
}

func byUUID(inv fleet.Inventory, uuid string) (index int, found bool) {
	for _, d := range inv.Devices {
		if uuid != "" && d.UUID == uuid {
			return d.Index, true
		}
	}
	return 0, false
}

// byMinor takes the usual order for granted where the driver does not say.
func byMinor(inv fleet.Inventory, minor int) int {
	for _, d := range inv.Devices {
		if d.Minor != nil && *d.Minor == minor {
			return d.Index
		}
	}
	return minor
}
