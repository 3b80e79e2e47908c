// Package tputest makes the files by which a TPU host and its runtime are known, for tests.
package tputest

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"testing"
)

// A Host is a folder that holds a sys and a dev.
type Host struct {
	t   testing.TB
	Dir string
}

// NewHost returns a host in dir that has only a virtual machine's network card, which is Google's too.
func NewHost(t testing.TB, dir string) Host {
	h := Host{t, dir}
	h.AddFunction("0000:00:03.0", "0x1ae0", "0x0042", -1, 3)
	write(t, h.File("vfio/vfio"), "")
	return h
}

// Sysfs returns the folder that stands for /sys.
func (h Host) Sysfs() string { return filepath.Join(h.Dir, "sys") }

// File returns the path of what stands for a file in /dev.
func (h Host) File(name string) string { return filepath.Join(h.Dir, "dev", name) }

// AddChips adds chips of a generation such as "v6e", half on each of two NUMA
// nodes. Their IOMMU groups count down from 40, so that neither order can pass for the other.
func (h Host) AddChips(generation string, count int) Host {
	id := map[string]string{"v4": "0x005e", "v5e": "0x0063", "v5p": "0x0062", "v6e": "0x006f", "v7x": "0x0076"}[generation]
	for chip := range count {
		h.AddFunction(fmt.Sprintf("0000:00:%02x.0", 8+chip), "0x1ae0", id, 2*chip/count, 40-2*chip)
		switch generation {
		case "v4":
			write(h.t, h.File("accel"+strconv.Itoa(chip)), "")
		case "v7x":
			h.AddFunction(fmt.Sprintf("0000:00:%02x.1", 8+chip), "0x1ae0", id, 2*chip/count, 39-2*chip)
		}
	}
	return h
}

// AddFunction adds a PCI function, with the vfio file of its IOMMU group.
func (h Host) AddFunction(address, vendor, device string, numa, group int) {
	h.t.Helper()
	dir, bus := filepath.Join(h.Sysfs(), "devices/pci0000:00", address), filepath.Join(h.Sysfs(), "bus/pci/devices")
	for name, text := range map[string]string{"vendor": vendor, "device": device, "numa_node": strconv.Itoa(numa)} {
		write(h.t, filepath.Join(dir, name), text+"\n")
	}
	write(h.t, h.File("vfio/"+strconv.Itoa(group)), "")
	if err := errors.Join(
		os.Symlink("../../../kernel/iommu_groups/"+strconv.Itoa(group), filepath.Join(dir, "iommu_group")),
		os.MkdirAll(bus, 0o755),
		os.Symlink("../../../devices/pci0000:00/"+address, filepath.Join(bus, address)),
	); err != nil {
		h.t.Fatal(err)
	}
}

// Runtime makes dir a virtual environment with packages such as "vllm_tpu-0.32.0".
// It returns the path of its vllm, which runs program.
func Runtime(t testing.TB, dir, program string, packages ...string) string {
	t.Helper()
	for _, name := range packages {
		write(t, filepath.Join(dir, "lib/python3.12/site-packages", name+".dist-info/METADATA"), "")
	}
	command := filepath.Join(dir, "bin/vllm")
	if err := errors.Join(os.MkdirAll(filepath.Dir(command), 0o755), os.Symlink(program, command)); err != nil {
		t.Fatal(err)
	}
	return command
}

func write(t testing.TB, path, text string) {
	t.Helper()
	if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(text), 0o644)); err != nil {
		t.Fatal(err)
	}
}
