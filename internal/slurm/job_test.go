package slurm

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"launcherd/internal/expect"
	"launcherd/internal/fleet"
)

// crossed is a node whose device files are not in the order of the bus, as on many with eight GPUs.
func crossed() fleet.Inventory {
	inv := fleet.Inventory{Kind: fleet.GPU}
	for index, minor := range []int{2, 3, 0, 1} {
		inv.Devices = append(inv.Devices, fleet.Device{Index: index, Minor: &minor, UUID: "GPU-" + string(rune('a'+index))})
	}
	return inv
}

func TestAJobsNumbersLeadToTheCardsThatItWillUse(t *testing.T) {
	for _, c := range []struct {
		name, gpus, visible string
		numbering
		inv  fleet.Inventory
		want []int
	}{
		{"unconfined, CUDA takes the number as it is", "0,1", "0,1", numbering{}, crossed(), []int{0, 1}},
		{"confined to files that are listed in order", "0,1", "0,1", numbering{true, []int{0, 1, 2, 3}}, crossed(), []int{2, 3}},
		{"AutoDetect lists them in the order of the bus", "0,3", "0,3", numbering{true, []int{2, 3, 0, 1}}, crossed(), []int{0, 3}},
		{"Slurm has only some of the cards", "1", "1", numbering{true, []int{0, 1}}, crossed(), []int{3}},
		{"a UUID settles it", "0", "GPU-b", numbering{true, nil}, crossed(), []int{1}},
		{"unconfined, the job gets the UUID or the number", "0", "GPU-b", numbering{}, crossed(), []int{0, 1}},
		{"a MIG instance has no worker", "0,7", "MIG-5c89,7", numbering{true, []int{0, 0, 0, 0, 0, 0, 0, 1}}, crossed(), []int{3}},
		{"slurmd did not say, so both readings hold", "1", "", numbering{true, nil}, crossed(), []int{1, 3}},
		{"the file is not NVIDIA's", "0", "0", numbering{true, []int{unknownMinor}}, crossed(), []int{0, 2}},
		{"the driver did not say", "0,1", "0,1", numbering{true, []int{4, 5, 6, 7}}, fleet.Inventory{}, []int{4, 5}},
		{"it has no GPU", "", "", numbering{}, crossed(), nil},
	} {
		t.Setenv("SLURM_JOB_ID", "812")
		t.Setenv("SLURM_JOB_GPUS", c.gpus)
		t.Setenv("CUDA_VISIBLE_DEVICES", c.visible)
		job, err := ThisJob()
		expect.OK(t, err)
		expect.Equal(t, c.name, job.cards(c.numbering, c.inv), c.want)
	}
}

func TestAJobsIDIsANumber(t *testing.T) {
	for _, id := range []string{"", "../../etc/passwd", "*", "-1", "1 2", "4294967296"} {
		t.Setenv("SLURM_JOB_ID", id)
		if _, err := ThisJob(); err == nil {
			t.Errorf("%q was taken for an ID", id)
		}
	}
}

// The first two lines are from Slurm 22.05. The rest follow the formats in the source of later releases.
const gresList = `slurmd-n1: Gres Name=shard Type=(null) Count=2 Index=2 ID=1918986455 File=/dev/nvidia2 (null)
slurmd-n1: Gres Name=gpu Type=(null) Count=1 Index=2 ID=7696487 File=/dev/nvidia2 (null)
slurmd: gpu/nvml: _get_system_gpu_list_nvml: 8 GPU system device(s) detected
slurmd: Gres Name=gpu Type=h100 Count=4 Index=0 ID=7696487 File=/dev/nvidia[4-6,10] Cores=0-47 CoreCnt=96 Links=(null) Flags=HAS_FILE
slurmd: Gres Name=gpu Type=1g.10gb Count=1 Index=31 ID=7696487 File=/dev/nvidia0,/dev/nvidia-caps/nvidia-cap30,/dev/nvidia-caps/nvidia-cap31 Links=(null)
slurmd: Gres Name=gpu Type=mi300 Count=2 Index=0 ID=7696487 File=/dev/dri/renderD[128-129] Links=(null)
slurmd: Gres Name=gpu Type=l4 Count=2 Index=1 ID=7696487 File=/dev/nvidia3,/dev/nvidia1 Links=(null)
`

func TestSlurmdsListGivesEachNumberItsFile(t *testing.T) {
	expect.Equal(t, "minors", parseMinors(gresList), []int{2, 4, 5, 6, 10, 0, unknownMinor, unknownMinor, 3, 1})
}

func FuzzParseMinors(f *testing.F) {
	f.Add(gresList)
	f.Add("Gres Name=gpu Count=99999999999999999999 File=/dev/nvidia[9-0,-,0-99999999999]")
	f.Fuzz(func(t *testing.T, text string) {
		if minors := parseMinors(text); slices.ContainsFunc(minors, func(m int) bool { return m < unknownMinor || m > maxMinor }) {
			t.Errorf("minors %v", minors)
		}
	})
}

func TestConfinementTakesBothSettingsHoweverTheyAreWritten(t *testing.T) {
	t.Setenv("SLURM_CLUSTER_NAME", "hpc")
	for _, c := range []struct {
		slurm, cgroup string
		want          bool
	}{
		{"TaskPlugin=task/affinity,task/cgroup", "ConstrainDevices=yes", true},
		{"taskplugin = \"affinity, cgroup\" # both\r\n", "ConstrainCores=no constraindevices=TRUE\r\n", true},
		{"Include %c.conf", "ConstrainDevices=no\nConstrainDevices=yes", true},
		{"TaskPlugin=task/affinity,\\ # and\ntask/cgroup", "ConstrainDevices=yes", true},
		{"ClusterName=site\nInclude more/%c.conf", "ConstrainDevices=yes", true}, // whose own include starts at slurm.conf's folder
		{`MailProg=/bin/a\#b TaskPlugin=cgroup`, "ConstrainDevices=yes", true},
		{"TaskPlugin=task/affinity # task/cgroup", "ConstrainDevices=yes", false},
		{"TaskPlugin=task/cgroup", "#ConstrainDevices=yes", false},
		{"include slurm.conf\nTaskPluginParam=cgroup", "ConstrainDevices=yes", false},
	} {
		dir := t.TempDir()
		expect.OK(t, os.Mkdir(filepath.Join(dir, "more"), 0o755))
		for name, text := range map[string]string{"slurm.conf": c.slurm, "cgroup.conf": c.cgroup, "hpc.conf": "TaskPlugin=cgroup", "more/site.conf": "include hpc.conf"} {
			expect.OK(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o644))
		}
		expect.Equal(t, c.slurm+" with "+c.cgroup, Node{Conf: filepath.Join(dir, "slurm.conf")}.confines(), c.want)
	}
}

func TestOnlyMemoryThatNoLiveProcessHoldsIsOrphaned(t *testing.T) {
	const gib, live, dead = 1 << 30, 1, 2
	card := func(used int64, processes ...fleet.Process) fleet.Device {
		return fleet.Device{Memory: 80 * gib, Free: 80*gib - used, Processes: processes}
	}
	for name, c := range map[string]struct {
		card fleet.Device
		want int64
	}{
		"the driver's own":        {card(gib / 2), 0},
		"nobody's":                {card(70 * gib), 70 * gib},
		"a dead worker's":         {card(70*gib, fleet.Process{PID: dead, Memory: 70 * gib}), 70 * gib},
		"another job's":           {card(41*gib, fleet.Process{PID: live, Memory: 40 * gib}), 0},
		"beside another job's":    {card(70*gib, fleet.Process{PID: live, Memory: 40 * gib}), 30 * gib},
		"a job's of unknown size": {card(70*gib, fleet.Process{PID: live}), 0},
		"the host's":              {fleet.Device{Memory: 128 * gib, Unified: true}, 0},
		"a card that is unknown":  {fleet.Device{}, 0},
	} {
		expect.Equal(t, name, orphaned(c.card, func(pid int) bool { return pid == live }), c.want)
	}
}
