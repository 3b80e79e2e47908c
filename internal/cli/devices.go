package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"launcherd/internal/api"
	"launcherd/internal/config"
	"launcherd/internal/fleet"
	"launcherd/internal/node"
)

func (a *app) devicesCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "devices",
		Short: "Show the GPUs, their links and who uses them",
		Long:  "Show the GPUs, their links and who uses them. It needs no daemon.\nWith --json it prints a file that `devices.topology` can name.",
		Args:  noArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			hardware, status, err := a.devices(cmd.Context())
			if err != nil {
				return err
			}
			return a.print(hardware, func(w io.Writer) { printDevices(w, hardware, status) })
		},
	}
}

// devices returns what the daemon sees, or with none running, what it would see.
func (a *app) devices(ctx context.Context) (hardware fleet.Hardware, status api.Status, err error) {
	client, status, err := a.connect(ctx)
	for err == nil {
		if hardware, err = client.Devices(ctx); err != nil || hardware.Kind != "" {
			return hardware, status, err
		} else if hardware.Error != "" {
			return hardware, status, errors.New(hardware.Error)
		}
		err = pause(ctx, pollEvery) // its first probe is under way
	}
	if !errors.Is(err, api.ErrNoDaemon) || a.socketPath != "" {
		return hardware, status, err
	}
	c, err := config.Load(a.configFile())
	if err != nil {
		return hardware, status, err
	}
	read, err := node.Inventory(c.Topology, findLauncherd())
	if err == nil {
		hardware.Inventory, err = read(ctx)
	}
	return hardware, status, err
}

func printDevices(w io.Writer, h fleet.Hardware, status api.Status) {
	switch {
	case h.Kind == fleet.CPU:
		fmt.Fprintln(w, "There is no GPU to use, so workers run on the CPU.")
		return
	case h.Saved:
		fmt.Fprintln(w, "From a saved topology.")
	default:
		fmt.Fprintf(w, "Driver %s, CUDA %s.\n", h.Driver, h.CUDA)
	}
	if h.Stale {
		fmt.Fprintf(w, "This is from %s: %s\n", humanize.Time(h.ReadAt), h.Error)
	}
	cards := newTable(w, "GPU", "NAME", "MEMORY", "FREE", "NUMA", "USE")
	header := []string{"LINKS"}
	for _, d := range h.Devices {
		var memory, free, numa string
		if d.Memory > 0 {
			memory, free = humanize.IBytes(uint64(d.Memory)), humanize.IBytes(uint64(d.Free))
		}
		if d.NUMA != fleet.UnknownNUMA {
			numa = strconv.Itoa(d.NUMA)
		}
		cards.row(d.Index, d.Name, memory, free, numa, strings.Join(uses(d, status), ", "))
		header = append(header, strconv.Itoa(d.Index))
	}
	cards.print()
	if len(h.Devices) < 2 {
		return
	}
	links := newTable(w, header...)
	for _, d := range h.Devices {
		row := []any{d.Index}
		for _, peer := range h.Devices {
			if link, known := d.Links[peer.Index]; known {
				row = append(row, link)
			} else {
				row = append(row, "")
			}
		}
		links.row(row...)
	}
	links.print()
}

// uses names a device's workers or, where it has none, the other programs on it.
func uses(d fleet.Device, status api.Status) []string {
	var uses []string
	for _, m := range status.Models {
		for _, w := range m.Workers {
			if slices.Contains(w.Devices, d.Index) {
				uses = append(uses, w.ID)
			}
		}
	}
	if len(uses) == 0 {
		for _, p := range d.Processes {
			uses = append(uses, strings.TrimSpace(fmt.Sprintf("%s pid %d", p.Name, p.PID)))
		}
	}
	if d.Hold.Reason != "" {
		uses = append(uses, d.Hold.Reason)
	}
	return uses
}
