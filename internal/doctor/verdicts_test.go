package doctor

import (
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"syscall"
	"testing"

	"github.com/dustin/go-humanize"

	"launcherd/internal/api"
	"launcherd/internal/config"
	"launcherd/internal/engine/vllm"
	"launcherd/internal/fleet"
)

var levels = []Level{OK, Unchecked, Warning, Failure}

// expect holds findings to their worst level, and to words that one of that level has.
func expect(t *testing.T, findings []Finding, worst Level, words ...string) {
	t.Helper()
	var all, text string
	got := Level("")
	for _, level := range levels {
		for _, f := range findings {
			if line := fmt.Sprintln(f.Level, f.Message, f.Mend, f.Commands); f.Level == level {
				if got, all = level, all+line; level == worst {
					text += line
				}
			}
		}
	}
	if got != worst {
		t.Errorf("the worst is %q, want %q:\n%s", got, worst, all)
	}
	for _, word := range words {
		if !strings.Contains(text, word) {
			t.Errorf("no %s with %q in:\n%s", worst, word, all)
		}
	}
}

// gpus returns cards of one model, with as many NVLinks between each two as links says.
func gpus(n int, links func(a, b int) int) fleet.Inventory {
	inv := fleet.Inventory{Kind: fleet.GPU, Driver: "580.95.05", CUDA: "13.0"}
	for a := range n {
		d := fleet.Device{Index: a, Name: "H100", Memory: 80 << 30, Links: map[int]fleet.Link{}}
		for b := range n {
			if count := links(min(a, b), max(a, b)); a != b && count > 0 {
				d.Links[b] = fleet.NVLink(count)
			}
		}
		inv.Devices = append(inv.Devices, d)
	}
	return inv
}

func unlinked(int, int) int { return 0 }

func TestADriverThatShowsNoGPUIsExplainedByWhatTheKernelHas(t *testing.T) {
	cpu, failed := fleet.Inventory{Kind: fleet.CPU}, errors.New("cannot list the GPUs")
	judge := func(hw hardware) []Finding { return hw.judgeDriver("", false) }
	expect(t, judge(hardware{inventory: cpu}), OK, "CPU")
	expect(t, judge(hardware{inventory: cpu, cards: 8, hidden: true}), Warning, "CUDA_VISIBLE_DEVICES hides 8")
	expect(t, judge(hardware{inventory: cpu, cards: 8}), Failure, "library is not found")
	expect(t, judge(hardware{inventory: cpu, cards: 8, library: "580.1"}), Failure, "shows none")
	expect(t, judge(hardware{err: failed, cards: 1, nouveau: true}), Failure, "nouveau")
	expect(t, judge(hardware{err: failed, cards: 1, library: "580.1"}), Failure, "sudo modprobe nvidia")
	expect(t, judge(hardware{err: failed, cards: 1, library: "580.1", module: "570.2"}), Failure, "580.1", "570.2", "sudo reboot")
	expect(t, judge(hardware{inventory: gpus(7, unlinked), cards: 8}), Warning, "the driver shows 7")
	expect(t, judge(hardware{inventory: gpus(1, unlinked), volatileErr: errors.New("no nvidia-smi")}), Unchecked, "persistence")
}

func TestADeviceFileIsMendedInTheWayThatSuitsItsUser(t *testing.T) {
	with := func(f file) hardware {
		f.path, f.user = "/dev/nvidia0", "svc"
		return hardware{inventory: gpus(1, unlinked), files: []file{f}}
	}
	grouped := with(file{err: syscall.EACCES, mode: 0o660, group: "video"})
	expect(t, grouped.judgeDriver("svc", false), Failure, "usermod --append --groups video svc", "systemctl restart launcherd")
	expect(t, grouped.judgeDriver("svc", true), Unchecked, "sudo launcherctl doctor")
	expect(t, with(file{err: syscall.EACCES, mode: 0o600, group: "root"}).judgeDriver("", false), Failure, "setfacl -m u:svc:rw /dev/nvidia0")
	expect(t, with(file{err: syscall.ENOENT}).judgeDriver("svc", false), Failure, "restart launcherd-devices")
	expect(t, with(file{err: syscall.ENOENT}).judgeDriver("", false), Warning, "nvidia-modprobe")
}

func TestOnlyLinksThatShouldBeUpAreMissed(t *testing.T) {
	judge := func(n, switches int, manager string, links func(a, b int) int) []Finding {
		return hardware{inventory: gpus(n, links), switches: switches, fabricManager: manager}.judgeFabric()
	}
	whole := func(int, int) int { return 18 }
	expect(t, judge(8, 4, "active", whole), OK)
	expect(t, judge(8, 4, "failed", whole), Failure, "error 802", "enable --now nvidia-fabricmanager")
	expect(t, judge(8, 4, "", whole), Unchecked)
	expect(t, judge(8, 4, "active", unlinked), Warning, "no two GPUs")
	expect(t, judge(4, 0, "", unlinked), OK)

	oneBridge := func(a, b int) int { return map[[2]int]int{{0, 1}: 12}[[2]int{a, b}] }
	expect(t, judge(3, 0, "", oneBridge), OK)
	weakBridge := func(a, b int) int { return map[[2]int]int{{0, 1}: 12, {2, 3}: 8}[[2]int{a, b}] }
	expect(t, judge(4, 0, "", weakBridge), Warning, "GPU 2 ", "GPU 3 ")
	oneLinkDown := judge(8, 0, "", func(a, b int) int { return map[bool]int{true: 17, false: 18}[a == 5 || b == 5] })
	if expect(t, oneLinkDown, Warning, "nvlink --status -i 5"); len(oneLinkDown) != 1 {
		t.Errorf("its peers are blamed too: %v", oneLinkDown)
	}
}

func TestARuntimeIsHeldToTheNode(t *testing.T) {
	judge := func(inv fleet.Inventory, change func(*runtime)) []Finding {
		r := runtime{
			Runtime:     fleet.Runtime{Name: "default", Command: []string{"/v/bin/vllm"}},
			Environment: vllm.Environment{Packages: map[string]string{"vllm": "0.33.0", "ai_dynamo": "1.6.1", "torch": "2.14.0"}, CUDA: "13.0"},
			used:        true, program: "/v/bin/vllm", compiler: true,
		}
		change(&r)
		return judgeRuntimes([]runtime{r}, inv, false)
	}
	node, asItIs := gpus(1, unlinked), func(*runtime) {}
	expect(t, judge(node, asItIs), OK, "Dynamo 1.6.1, vLLM 0.33.0, PyTorch 2.14.0 for CUDA 13.0")
	expect(t, judge(node, func(r *runtime) { r.CUDA = "12.9" }), OK)
	expect(t, judge(node, func(r *runtime) { r.CUDA = "13.2" }), Warning, "PTX")
	expect(t, judge(node, func(r *runtime) { r.CUDA = "14.0" }), Failure, "needs CUDA 14.0", "--replace")
	expect(t, judge(node, func(r *runtime) { r.CUDA, r.compat = "14.0", true }), Warning, "compatibility")
	expect(t, judge(node, func(r *runtime) { r.CUDA = "" }), Failure, "not built for CUDA")
	expect(t, judge(node, func(r *runtime) { r.forCPU = true }), Failure, "not built for CUDA")
	expect(t, judge(node, func(r *runtime) { r.compiler = false }), Failure, "gcc")
	expect(t, judge(node, func(r *runtime) { r.Packages = nil }), Unchecked)
	expect(t, judge(node, func(r *runtime) { r.Command = nil }), Failure, "launcherctl runtime install default")
	expect(t, judge(node, func(r *runtime) { r.Command, r.used = nil, false }), Warning)
	expect(t, judge(fleet.Inventory{Kind: fleet.TPU}, asItIs), Failure, "not built for TPUs")
	boxed := &fleet.Container{Engine: fleet.Podman, Image: "vllm:1"}
	expect(t, judge(node, func(r *runtime) { r.Container, r.program = boxed, "" }), Failure, "podman")
	expect(t, judge(node, func(r *runtime) { r.Container, r.engine = boxed, "podman version 4.3.1" }), Unchecked, "vllm:1")
}

func TestSpaceIsAFailureOnlyWhereAStartNeedsIt(t *testing.T) {
	docker := space{path: "/dev/shm", size: 64 << 20, free: 64 << 20}
	ranks := func(tensor int) []fleet.Model {
		return []fleet.Model{{Parallel: fleet.Parallel{Tensor: tensor, Pipeline: 1}}}
	}
	expect(t, judgeSharedMemory(docker, ranks(2)), Failure, "remount", "--shm-size")
	expect(t, judgeSharedMemory(docker, ranks(1)), Warning)
	expect(t, judgeSharedMemory(space{path: "/dev/shm", size: 64 << 30}, ranks(2)), Failure, "fuser -v /dev/shm/*")
	expect(t, judgeSharedMemory(space{err: fs.ErrNotExist}, nil), Unchecked)

	roomy, full := space{path: "/a", free: humanize.TByte}, space{path: "/b"}
	expect(t, disks{roomy, []cache{{space: full}}}.judge(true), OK)
	expect(t, disks{roomy, []cache{{full, []string{"gemma"}}}}.judge(true), Failure, "gemma yet to download", "HF_HOME")
	expect(t, disks{state: full}.judge(true), Failure, "state_dir")
	expect(t, disks{state: space{path: "/a", free: humanize.TByte, noInodes: true}}.judge(true), Failure, "inodes")
}

func TestLimitsAreReadFromTheKernelOrFromSystemd(t *testing.T) {
	process := parseLimits("the running daemon", `Limit                     Soft Limit           Hard Limit           Units
Max open files            1024                 524288               files
Max locked memory         8388608              unlimited            bytes
`, nil)
	expect(t, process.judge(fleet.CPU, true), OK, "524288 files", "8.0 MiB")
	expect(t, process.judge(fleet.TPU, true), Warning, "libtpu", "LimitMEMLOCK=infinity")
	expect(t, process.judge(fleet.GPU, false), Warning, "memlock unlimited")
	expect(t, parseLimits("the service", "LimitMEMLOCKSoft=infinity\nLimitNOFILE=1024", nil).judge(fleet.GPU, true), Warning, "1024 files", "LimitNOFILE=")
	expect(t, parseLimits("the service", "", nil).judge(fleet.GPU, true), Unchecked)
}

func TestAPortIsJudgedByWhoHoldsIt(t *testing.T) {
	taken := port{addr: ":8000", err: syscall.EADDRINUSE, holder: listener{user: "alice"}}
	expect(t, ports{gateway: []port{taken}}.judge(true), Failure, "a program of user alice")
	expect(t, ports{metrics: []port{taken}}.judge(true), Warning, "later port")
	taken.holder = listener{"alice", 7, "vllm", "vllm.service"}
	expect(t, ports{gateway: []port{taken}}.judge(true), Failure, "pid 7", "vllm.service does not start it again")
	expect(t, ports{metrics: []port{{err: syscall.EADDRNOTAVAIL}}}.judge(true), Failure, "metrics.host")
	expect(t, ports{gateway: []port{{addr: ":80", err: syscall.EACCES}}}.judge(true), Failure, "1024")
}

func TestWhatAStrangerCannotReadIsUncheckedAndNotAFailure(t *testing.T) {
	s := setup{config: &config.Config{Path: "/etc/l.toml"}, unread: config.Problems{{Message: "cannot be read: " + syscall.EACCES.Error()}}}
	expect(t, s.judge(true), Unchecked, "sudo")
	expect(t, s.judge(false), Failure)
	r := rights{files: []file{{path: "/etc/key", user: "svc", err: syscall.EACCES, seen: true, mode: 0o600}}}
	expect(t, r.judge("svc", true, true), Unchecked)
	expect(t, r.judge("svc", false, true), Failure, "chgrp svc /etc/key")
}

func TestAVariableThatSystemdWouldIgnoreIsNamed(t *testing.T) {
	s := setup{config: &config.Config{Path: "/etc/l.toml"}, environment: []byte("# export A=1\nB=export 2\n")}
	expect(t, s.judge(false), OK)
	s.environment = append(s.environment, "export https_proxy=http://proxy\n"...)
	expect(t, s.judge(false), Warning, "systemd ignores")
}

func TestAModelsTroubleIsToldOnceWithTheLogThatHasIt(t *testing.T) {
	retrying := api.Worker{ID: "m/0", State: fleet.Starting, Attempt: 3, Error: "no memory"}
	twice := judgeModel(api.Model{State: "starting", Workers: []api.Worker{retrying, retrying}})
	if expect(t, twice, Failure, "logs m/0 --attempt 2"); len(twice) != 1 {
		t.Errorf("it is told %d times", len(twice))
	}
	expect(t, judgeModel(api.Model{State: "degraded", Workers: []api.Worker{retrying}}), Warning)
	expect(t, judgeModel(api.Model{State: "waiting", Workers: []api.Worker{{Blocked: true, Detail: "needs 4 GPUs"}}}), Failure, "needs 4 GPUs")
}

func TestAServiceThatCannotStartIsAFailureAtEveryStepOfItsRetries(t *testing.T) {
	judge := func(state, result string) []Finding {
		return daemon{err: api.ErrNoDaemon, unit: []string{"Result=" + result, "ActiveState=" + state}}.judge(true)
	}
	expect(t, judge("activating", "success"), Failure, "journalctl")
	expect(t, judge("deactivating", "exit-code"), Failure, "journalctl")
	expect(t, judge("failed", "signal"), Failure, "journalctl")
	expect(t, judge("deactivating", "success"), Unchecked, "systemctl start")
	expect(t, judge("inactive", "success"), Unchecked, "systemctl start")
}

func TestTheServicesMendsAreUnderSudoOnce(t *testing.T) {
	f := Warning.says("it is so").mend("do these", "launcherctl apply", "sudo launcherctl doctor", "systemctl list-sockets")
	expect(t, only(f.forService()), Warning, "[sudo launcherctl apply sudo launcherctl doctor systemctl list-sockets]")
}
