package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"launcherd/internal/api"
	"launcherd/internal/config"
	"launcherd/internal/fleet"
	"launcherd/internal/health"
	"launcherd/internal/node"
)

func (a *app) devicesCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "devices",
		Short:   "Show the GPUs or TPU chips, their health, their links and who uses them",
		Long:    "Show the GPUs or TPU chips, their health, their links and who uses them. It needs no daemon.\nWith --json it prints a file that `devices.topology` can name.",
		Example: "  launcherctl devices\n  launcherctl devices --json > node.json",
		Args:    noArgs,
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
	if err == nil {
		hardware, err = firstInventory(ctx, client)
		return hardware, status, err
	}
	if !errors.Is(err, api.ErrNoDaemon) || a.socketPath != "" {
		return hardware, status, err
	}
	c, err := config.Load(a.configFile())
	if err != nil {
		return hardware, status, err
	}
	read, err := node.Inventory(c, findLauncherd())
	if err != nil {
		return hardware, status, err
	}
	stored, err := health.Stored(c.StateDir)
	if err != nil {
		fmt.Fprintln(a.log, "warning: cordons and quarantines are left out:", err)
	}
	inv, err := read(ctx)
	return fleet.Hardware{Inventory: node.Holds(c, stored)(inv)}, status, err
}

// firstInventory returns what the daemon sees, and waits if its first probe is under way.
func firstInventory(ctx context.Context, client *api.Client) (fleet.Hardware, error) {
	for {
		hardware, err := client.Devices(ctx)
		if err != nil || hardware.Kind != "" {
			return hardware, err
		} else if hardware.Error != "" {
			return hardware, errors.New(hardware.Error)
		}
		if err := pause(ctx, pollEvery); err != nil {
			return hardware, err
		}
	}
}

func printDevices(w io.Writer, h fleet.Hardware, status api.Status) {
	switch {
	case h.Kind == fleet.CPU:
		fmt.Fprintln(w, "There is no GPU to use, so workers run on the CPU.")
		return
	case h.Saved:
		fmt.Fprintln(w, "From a saved topology.")
	case h.Kind == fleet.TPU:
		fmt.Fprintln(w, "From sysfs. Only root sees which chips other users' programs hold.")
	default:
		fmt.Fprintf(w, "Driver %s, CUDA %s.\n", h.Driver, h.CUDA)
	}
	if h.Stale {
		fmt.Fprintf(w, "This is from %s: %s\n", humanize.Time(h.ReadAt), h.Error)
	}
	if h.Kind == fleet.TPU {
		printChips(w, h, status)
		return
	}
	cards := newTable(w, "GPU", "NAME", "MEMORY", "FREE", "NUMA", "HEALTH", "USE")
	header := []string{"LINKS"}
	for _, d := range h.Devices {
		var memory, free string
		if d.Memory > 0 {
			memory, free = humanize.IBytes(uint64(d.Memory)), humanize.IBytes(uint64(d.Free))
		}
		cards.row(d.Index, d.Name, memory, free, numaOf(d), condition(d, h.Saved), strings.Join(uses(d, status), ", "))
		header = append(header, strconv.Itoa(d.Index))
	}
	cards.print()
	printTroubles(w, h.Inventory)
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

func printChips(w io.Writer, h fleet.Hardware, status api.Status) {
	chips := newTable(w, "CHIP", "NAME", "MEMORY", "RANKS", "NUMA", "FILES", "USE")
	for _, d := range h.Devices {
		chips.row(d.Index, d.Name, humanize.IBytes(uint64(d.Memory)), max(d.Ranks, 1), numaOf(d), strings.Join(d.Files, " "), strings.Join(uses(d, status), ", "))
	}
	chips.print()
	printTroubles(w, h.Inventory)
}

func numaOf(d fleet.Device) string {
	if d.NUMA == fleet.UnknownNUMA {
		return ""
	}
	return strconv.Itoa(d.NUMA)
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
	if d.Hold.Reason != "" && !outOfService(d) {
		uses = append(uses, d.Hold.Reason)
	}
	return uses
}

func outOfService(d fleet.Device) bool {
	return d.Hold.Kind == fleet.Cordon || d.Hold.Kind == fleet.Quarantine
}

// condition is a device's health in a word, or nothing if it has not been read.
func condition(d fleet.Device, saved bool) string {
	switch {
	case d.Hold.Kind == fleet.Quarantine:
		return "quarantined"
	case d.Hold.Kind == fleet.Cordon:
		return "cordoned"
	case len(health.Warnings(d.Health)) > 0:
		return "warning"
	case saved || d.Memory == 0:
		return ""
	}
	return "ok"
}

// printTroubles spells out what the health column has only a word for.
func printTroubles(w io.Writer, inv fleet.Inventory) {
	var lines []string
	for _, d := range inv.Devices {
		if outOfService(d) && d.Hold.Since.IsZero() {
			lines = append(lines, fmt.Sprintf("%s %d is %s", inv.Kind.Noun(), d.Index, d.Hold.Reason))
		} else if outOfService(d) {
			lines = append(lines, fmt.Sprintf("%s %d is %s, since %s", inv.Kind.Noun(), d.Index, d.Hold.Reason, d.Hold.Since.Local().Format(time.DateTime)))
		}
		for _, warning := range health.Warnings(d.Health) {
			lines = append(lines, fmt.Sprintf("GPU %d %s", d.Index, warning))
		}
	}
	if len(lines) > 0 {
		fmt.Fprintf(w, "\n%s\n", strings.Join(lines, "\n"))
	}
}
