package doctor

import (
	"cmp"
	"context"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/joho/godotenv"

	"launcherd/internal/config"
	"launcherd/internal/fleet"
	"launcherd/internal/health"
	"launcherd/internal/node"
)

// hardware is the accelerators as the driver tells of them, and as the kernel does.
type hardware struct {
	inventory fleet.Inventory
	err       error
	hidden    bool // CUDA_VISIBLE_DEVICES is set

	cards, switches int    // NVIDIA's on the PCI bus, less those that are passed to virtual machines
	nouveau         bool   // has some of the cards
	module, library string // the versions of the driver's two halves; empty where one is not found

	fabricManager string // what systemd says of it; empty if it cannot be asked
	volatile      []int  // the GPUs that are not in persistence mode
	volatileErr   error

	files []file // in /dev

	kernel, system string // the releases of Linux and of the distribution
}

// readHardware looks at what the node has, whatever topology the configuration names. told is what a daemon sees.
func readHardware(ctx context.Context, h Host, c *config.Config, told []fleet.Device) (hw hardware) {
	sysfs := cmp.Or(c.Sysfs, filepath.Join(h.Root, "sys"))
	read, err := node.Inventory(&config.Config{Sysfs: sysfs}, h.Launcherd)
	if hw.err = err; err == nil {
		hw.inventory, hw.err = read(ctx)
	}
	stored, _ := health.Stored(c.StateDir) // without the file, the faults that show now still count
	hw.inventory = stored(hw.inventory)
	for i, d := range hw.inventory.Devices { // not everyone may read the file, and the daemon may have failed to write it
		for _, t := range told {
			if t.BusID == d.BusID && t.Index == d.Index && (t.Hold.Kind == fleet.Cordon || t.Hold.Kind == fleet.Quarantine) {
				hw.inventory.Devices[i].Hold = d.Hold.Or(t.Hold)
			}
		}
	}
	_, hw.hidden = os.LookupEnv("CUDA_VISIBLE_DEVICES")

	release, _ := godotenv.Read(filepath.Join(h.Root, "etc/os-release")) // without it the system has no name
	hw.kernel, hw.system = attribute(h.Root, "proc/sys/kernel/osrelease"), release["PRETTY_NAME"]
	hw.scanBus(sysfs)
	hw.module, hw.library = attribute(sysfs, "module/nvidia/version"), libraryVersion(h.Root)
	if hw.switches > 0 {
		hw.fabricManager, _ = output(ctx, "systemctl", "is-active", "nvidia-fabricmanager") // it fails unless the answer is "active"
	}
	if hw.inventory.Kind == fleet.GPU {
		hw.volatile, hw.volatileErr = withoutPersistence(ctx)
	}
	for _, path := range deviceFiles(hw.inventory, filepath.Join(sysfs, "../dev")) {
		hw.files = append(hw.files, tryFile(path, readWrite))
	}
	return hw
}

func attribute(dir, name string) string {
	text, _ := os.ReadFile(filepath.Join(dir, name)) // one that is missing is empty
	return strings.TrimSpace(string(text))
}

// PCI's numbers for NVIDIA, for display controllers, and for the kind of bridge that an NVSwitch is.
const nvidia, display, otherBridge = "0x10de", "0x03", "0x0680"

func (hw *hardware) scanBus(sysfs string) {
	bus := filepath.Join(sysfs, "bus/pci/devices")
	functions, _ := os.ReadDir(bus) // a host with no PCI bus has no card on it
	for _, function := range functions {
		dir := filepath.Join(bus, function.Name())
		driver, _ := os.Readlink(filepath.Join(dir, "driver"))
		switch class := attribute(dir, "class"); {
		case attribute(dir, "vendor") != nvidia, filepath.Base(driver) == "vfio-pci":
		case strings.HasPrefix(class, display):
			hw.cards, hw.nouveau = hw.cards+1, hw.nouveau || filepath.Base(driver) == "nouveau"
		case strings.HasPrefix(class, otherBridge):
			hw.switches++
		}
	}
}

// libraryVersion goes by the name of the file, since a library that does not match the module will not say.
func libraryVersion(root string) string {
	for _, dir := range []string{"usr/lib/x86_64-linux-gnu", "usr/lib/aarch64-linux-gnu", "usr/lib64"} {
		file, _ := filepath.EvalSymlinks(filepath.Join(root, dir, "libnvidia-ml.so.1"))
		if version := strings.TrimPrefix(filepath.Base(file), "libnvidia-ml.so."); file != "" && version != "1" {
			return version
		}
	}
	return ""
}

func withoutPersistence(ctx context.Context) (indexes []int, _ error) {
	out, err := output(ctx, "nvidia-smi", "--query-gpu=index,persistence_mode", "--format=csv,noheader")
	for line := range strings.Lines(out) {
		number, mode, _ := strings.Cut(strings.TrimSpace(line), ", ")
		if index, err := strconv.Atoi(number); err == nil && mode == "Disabled" {
			indexes = append(indexes, index)
		}
	}
	return indexes, err
}

// deviceFiles returns those that workers open.
func deviceFiles(inv fleet.Inventory, dev string) (files []string) {
	if inv.Kind == fleet.GPU {
		files = []string{filepath.Join(dev, "nvidiactl"), filepath.Join(dev, "nvidia-uvm")}
	}
	for i, d := range inv.Devices {
		if i == 0 && len(d.Files) > 0 && filepath.Base(filepath.Dir(d.Files[0])) == "vfio" {
			files = append(files, filepath.Join(filepath.Dir(d.Files[0]), "vfio"))
		}
		if d.Minor != nil {
			files = append(files, filepath.Join(dev, "nvidia"+strconv.Itoa(*d.Minor)))
		}
		files = append(files, d.Files...)
	}
	return files
}
