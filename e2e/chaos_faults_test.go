package e2e

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"launcherd/internal/expect"
	"launcherd/internal/nvmlprobe/nvmltest"
)

// A faultKind is one thing that can go wrong.
type faultKind struct {
	name   string
	weight int
	make   fault

	slow       bool // getting over it takes launcherd 4 s or more
	endsDaemon bool
}

// A fault returns what it has hit, or "" if there is nothing to hit. One that lasts returns how to end it.
type fault func(*chaos, roll) (victim string, mend func())

// A roll is the chance in one fault.
type roll struct {
	die  int
	hold time.Duration
}

func pick[T any](r roll, among ...T) T { return among[r.die%len(among)] }

const fullDisk = "fill the disk"

// What is paused goes on within longestHold. What is frozen never does unaided.
var faultKinds = []faultKind{
	{name: "kill an engine", weight: 2, make: signalling("engine", syscall.SIGKILL)},
	{name: "terminate an engine", weight: 1, make: signalling("engine", syscall.SIGTERM)},
	{name: "pause an engine", weight: 1, make: pausing("engine")},
	{name: "freeze an engine", weight: 1, make: (*chaos).freezeEngine, slow: true},
	{name: "kill a shim", weight: 2, make: signalling("shim", syscall.SIGKILL)},
	{name: "pause a shim", weight: 1, make: pausing("shim")},
	{name: "freeze a shim", weight: 1, make: signalling("shim", syscall.SIGSTOP), slow: true},
	{name: "kill the plugin", weight: 1, make: signalling("plugin", syscall.SIGKILL)},
	{name: "pause the plugin", weight: 1, make: pausing("plugin")},
	{name: "freeze the plugin", weight: 1, make: (*chaos).freezePlugin, slow: true},
	{name: "kill a daemon", weight: 3, make: (*chaos).killDaemon, endsDaemon: true},
	{name: "pause a daemon", weight: 1, make: pausing("daemon")},
	{name: "reload", weight: 2, make: commanding("reload"), endsDaemon: true},
	{name: fullDisk, weight: 2, make: (*chaos).fillDisk},
	{name: "fail NVML", weight: 1, make: failingDriver(func(d *driverFaults, _ int) *int { return &d.failing })},
	{name: "hang NVML", weight: 1, make: failingDriver(func(d *driverFaults, _ int) *int { return &d.hanging })},
	{name: "lose a GPU", weight: 1, make: failingDriver(func(d *driverFaults, gpu int) *int { return &d.lost[gpu] })},
	{name: "raise a fatal Xid", weight: 1, make: (*chaos).raiseFatalXid},
	{name: "kill the Xid watcher", weight: 1, make: signalling("watch", syscall.SIGKILL)},
	{name: "apply an edit", weight: 2, make: (*chaos).applyEdit},
	{name: "apply a bad edit", weight: 1, make: (*chaos).applyBadEdit},
	{name: "roll back", weight: 1, make: commanding("rollback")},
}

// hit signals one of the node's processes in a role.
func (c *chaos) hit(role string, r roll, signal syscall.Signal) (process, bool) {
	candidates := c.census().in(role)
	if len(candidates) == 0 {
		return process{}, false
	}
	victim := pick(r, candidates...)
	return victim, victim.signal(signal)
}

func signalling(role string, signal syscall.Signal) fault {
	return func(c *chaos, r roll) (string, func()) {
		if victim, ok := c.hit(role, r, signal); ok {
			return victim.String(), nil
		}
		return "", nil
	}
}

func pausing(role string) fault {
	return func(c *chaos, r roll) (string, func()) {
		victim, ok := c.hit(role, r, syscall.SIGSTOP)
		if !ok {
			return "", nil
		}
		return victim.String(), func() {
			if !slices.Contains(c.doomed, victim) {
				victim.signal(syscall.SIGCONT)
			}
		}
	}
}

func (c *chaos) freezeEngine(r roll) (string, func()) { return c.freeze("engine", r) }
func (c *chaos) freezePlugin(r roll) (string, func()) { return c.freeze("plugin", r) }

func (c *chaos) freeze(role string, r roll) (string, func()) {
	victim, ok := c.hit(role, r, syscall.SIGSTOP)
	if !ok {
		return "", nil
	}
	c.doomed = append(c.doomed, victim)
	return victim.String(), nil
}

// killDaemon may hit the one in charge, one that is taking over, or one that is finishing its requests.
func (c *chaos) killDaemon(r roll) (string, func()) {
	c.load.killsBegun.Add(1)
	defer c.load.killsEnded.Add(1)
	victim, ok := c.hit("daemon", r, syscall.SIGKILL)
	if !ok {
		return "", nil
	}
	c.await("the daemon has died", victim.gone)
	return victim.String(), nil
}

func (c *chaos) fillDisk(roll) (string, func()) {
	c.fillSmallDisk()
	c.fillers++
	return "the state folder", func() {
		if c.fillers--; c.fillers == 0 {
			c.makeRoom()
		}
	}
}

// driverFaults counts the faults of each sort that are upon the driver.
type driverFaults struct {
	failing, hanging int
	lost             [chaosGPUs]int
}

func (c *chaos) showDriver() {
	hardware := nvmltest.Node{GPUs: chaosGPUs, NVSwitch: true, Hang: c.driver.hanging > 0, Cards: map[int]nvmltest.Card{}}
	if c.driver.failing > 0 {
		hardware.InitCode = nvmltest.VersionMismatch
	}
	for gpu, count := range c.driver.lost {
		hardware.Cards[gpu] = nvmltest.Card{Lost: count > 0}
	}
	c.fakeGPUs(hardware)
}

func failingDriver(count func(d *driverFaults, gpu int) *int) fault {
	return func(c *chaos, r roll) (string, func()) {
		gpu := r.die % chaosGPUs
		faults := count(&c.driver, gpu)
		*faults++
		c.showDriver()
		return fmt.Sprint(c.driver), func() {
			*faults--
			c.showDriver()
			c.begin("uncordon", strconv.Itoa(gpu))
		}
	}
}

func (c *chaos) raiseFatalXid(r roll) (string, func()) {
	gpu := r.die % chaosGPUs
	c.raiseXid(gpu, 48)
	return fmt.Sprint("GPU ", gpu), func() { c.begin("uncordon", strconv.Itoa(gpu)) }
}

func (c *chaos) applyEdit(r roll) (string, func()) {
	*pick(r, &c.settings.a, &c.settings.b, &c.settings.replicas, &c.settings.plugin)++
	c.save(c.settings.String())
	c.begin("apply")
	return strings.TrimPrefix(fmt.Sprintf("%#v", c.settings), "e2e.chaosSettings"), nil
}

// applyBadEdit leaves the files broken for a while, so that a daemon may start on them.
func (c *chaos) applyBadEdit(r roll) (string, func()) {
	mistake := pick(r, "replicas = = 2", "args = '--no-such-flag'", "env.ENGINESIM_FAULTS = 'fail-inference'", "env.ENGINESIM_FAULTS = 'fail:tp-heads'")
	c.save(strings.Replace(c.settings.String(), "[models.b]", "[models.b]\n"+mistake, 1))
	c.begin("apply")
	return mistake, func() { c.save(c.settings.String()) }
}

func commanding(verb string) fault {
	return func(c *chaos, _ roll) (string, func()) {
		c.begin(verb)
		return "the service", nil
	}
}

// A chaosCommand is a launcherctl that runs beside the faults. It may fail, but has to end and say why.
type chaosCommand struct {
	args  []string
	ended chan outcome
}

func (c *chaos) begin(args ...string) {
	cmd := c.command(append([]string{"--socket", c.path("state/control.sock")}, args...)...)
	var stderr strings.Builder
	cmd.Stderr = &stderr
	expect.OK(c.t, cmd.Start())
	c.t.Cleanup(func() { _ = cmd.Process.Kill() })
	ended := make(chan outcome, 1)
	c.commands = append(c.commands, chaosCommand{args, ended})
	go func() {
		_ = cmd.Wait() // ProcessState has the outcome
		ended <- outcome{code: cmd.ProcessState.ExitCode(), stderr: stderr.String()}
	}()
}
