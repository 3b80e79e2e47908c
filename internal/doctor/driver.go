package doctor

import (
	"errors"
	"io/fs"
	"slices"
	"strings"

	"github.com/dustin/go-humanize/english"

	"launcherd/internal/fleet"
	"launcherd/internal/health"
	"launcherd/internal/shell"
)

func (hw hardware) judgeDriver(service string, stranger bool) []Finding {
	inv, cards := hw.inventory, english.Plural(hw.cards, "NVIDIA GPU", "")
	switch {
	case inv.Kind == fleet.TPU:
		found := OK.says("%s of %s", english.Plural(len(inv.Devices), "chip", ""), inv.Devices[0].Name)
		return slices.Concat(only(found), hw.judgeDevices(), hw.judgeFiles(service, stranger))
	case inv.Kind == fleet.GPU:
		found := OK.says("%s, on driver %s with CUDA %s", english.Plural(len(inv.Devices), "GPU", ""), inv.Driver, inv.CUDA)
		return slices.Concat(only(found), hw.judgeDevices(), hw.judgeFiles(service, stranger), hw.judgePersistence())
	case hw.err == nil && hw.cards == 0:
		return only(OK.says("there is no GPU or TPU, so workers run on the CPU"))
	case hw.err == nil && hw.hidden:
		return only(Warning.says("CUDA_VISIBLE_DEVICES hides %s, so workers run on the CPU", cards).mend("unset it"))
	case hw.nouveau:
		return only(Failure.says("the nouveau driver has the GPUs, and it runs no CUDA").mend("install NVIDIA's driver, and reboot"))
	case hw.err == nil && hw.library == "":
		return only(Failure.says("the PCI bus has %s, and NVIDIA's driver library is not found, so workers would run on the CPU", cards).
			mend("install NVIDIA's driver, and reboot; in a container, grant it the GPUs"))
	case hw.err == nil:
		return only(Failure.says("the PCI bus has %s, and the driver shows none, so workers would run on the CPU", cards).
			mend("in a job or a container, ask for GPUs; otherwise look at the driver's messages", "sudo dmesg | grep NVRM"))
	case hw.module != "" && hw.library != "" && hw.module != hw.library:
		return only(Failure.says("the driver's library is %s and its loaded kernel module is %s, as after an upgrade: running workers go on, and no other can start", hw.library, hw.module).
			mend("reboot the node", "sudo reboot"))
	case hw.module == "" && hw.cards > 0:
		return only(Failure.says("%v", hw.err).mend("load the module; if that fails, it is not built for this kernel, or Secure Boot refuses it", "sudo modprobe nvidia"))
	}
	return only(Failure.says("%v", hw.err))
}

// judgeDevices leaves to judgeFabric the holds that the fabric causes.
func (hw hardware) judgeDevices() (findings []Finding) {
	inv := hw.inventory
	if inv.Kind == fleet.GPU && hw.cards > len(inv.Devices) {
		findings = append(findings, Warning.says("the PCI bus has %d NVIDIA GPUs, and the driver shows %d", hw.cards, len(inv.Devices)).
			mend("unless a job or a container is confined to those, look at the driver's messages", "sudo dmesg | grep NVRM"))
	}
	for _, d := range inv.Devices {
		is := func(l Level, what string) Finding { return l.says("%s %d %s", inv.Kind.Noun(), d.Index, what) }
		switch {
		case d.Hold.Kind == fleet.Cordon:
			findings = append(findings, is(Warning, "is "+d.Hold.Reason).mend("when it is fit for use, give it back", shell.Line("launcherctl", "uncordon", fleet.JoinIndexes([]int{d.Index}))))
		case d.Hold.Reason != "" && !offFabric(d) && !strings.HasPrefix(d.Hold.Reason, "outside "):
			findings = append(findings, is(Failure, "is "+d.Hold.Reason))
		case d.MIG:
			findings = append(findings, is(Warning, "is split up by MIG, so it takes no worker").
				mend("to use it whole, turn MIG off", sudo("nvidia-smi", "-i", fleet.JoinIndexes([]int{d.Index}), "-mig", "0")))
		case inv.Kind == fleet.TPU && len(d.Files) == 0:
			findings = append(findings, is(Failure, "has no IOMMU group, so vfio cannot hand it out").mend("boot a TPU VM image, with the IOMMU on"))
		}
		d.Health.FabricFailed = false
		for _, warning := range health.Warnings(d.Health) {
			findings = append(findings, is(Warning, warning))
		}
	}
	return findings
}

func (hw hardware) judgeFiles(service string, stranger bool) (findings []Finding) {
	var missing []string
	var closed []file
	for _, f := range hw.files {
		if errors.Is(f.err, fs.ErrNotExist) {
			missing = append(missing, f.path)
		} else if f.err != nil {
			closed = append(closed, f)
		}
	}
	switch names := strings.Join(missing, ", "); {
	case missing == nil:
	case hw.inventory.Kind == fleet.TPU:
		findings = only(Failure.says("there is no %s", names).mend("load the driver, and see that the chips are bound to it", "sudo modprobe vfio-pci"))
	case service != "":
		findings = only(Failure.says("there is no %s, and the service's sandbox keeps it from making device files", names).
			mend("have root make them, which takes nvidia-modprobe", "sudo systemctl restart launcherd-devices"))
	default:
		findings = only(Warning.says("there is no %s, which CUDA makes only where nvidia-modprobe is setuid", names).
			mend("have root make them", "sudo nvidia-smi --list-gpus", "sudo nvidia-modprobe --unified-memory --create-nvidia-device-file=0"))
	}
	if stranger {
		return append(findings, asRoot(Unchecked.says("whether user %s can open the device files is not known", service)))
	}
	if closed != nil {
		findings = append(findings, closedDevices(closed, service))
	}
	return orElse(findings, OK.says("the %d device files can be opened", len(hw.files)))
}

func closedDevices(closed []file, service string) Finding {
	first, names := closed[0], make([]string, len(closed))
	for i, f := range closed {
		names[i] = f.path
	}
	found := Failure.says("user %s cannot open %s", first.user, strings.Join(names, ", "))
	if first.mode&0o060 != 0o060 || first.group == "root" {
		return found.mend("open them to that user, and have a udev rule do so at each boot", sudo(append([]string{"setfacl", "-m", "u:" + first.user + ":rw"}, names...)...))
	}
	join := sudo("usermod", "--append", "--groups", first.group, first.user)
	if service != "" {
		return found.mend("join their group", join, restartService)
	}
	return found.mend("join their group, and log in again", join)
}

const restartService = "sudo systemctl restart launcherd  # this reloads the models"

func (hw hardware) judgePersistence() []Finding {
	switch {
	case hw.volatile != nil:
		return only(Warning.says("GPU %s is not in persistence mode, so the driver sets it up again whenever it has been idle, which slows starts and probes", fleet.JoinIndexes(hw.volatile)).
			mend("turn it on, and have nvidia-persistenced do so at each boot", "sudo nvidia-smi --persistence-mode=1"))
	case hw.volatileErr != nil:
		return only(Unchecked.says("persistence mode is not known: %v", hw.volatileErr))
	}
	return only(OK.says("no GPU has persistence mode off"))
}
