package e2e

import (
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/prometheus/procfs"

	"launcherd/internal/api"
	"launcherd/internal/expect"
	"launcherd/internal/fleet"
)

// until waits for there to be no complaint, and fails with the last. One that stands for long is logged.
func (c *chaos) until(complaint func(api.Status) string) {
	c.t.Helper()
	client := c.client()
	defer client.Close()
	slow := time.Tick(10 * time.Second)
	for deadline, tick := time.Now().Add(5*c.patience), time.Tick(50*time.Millisecond); ; <-tick {
		status, err := client.Status(c.t.Context())
		text := fmt.Sprint(err)
		if err == nil {
			text = complaint(status)
		}
		if text == "" {
			return
		} else if time.Now().After(deadline) {
			c.t.Fatalf("%s\n%s", text, c.run("status").all())
		}
		select {
		case <-slow:
			c.t.Logf("still waiting: %s\n%s", text, c.run("status").all())
		default:
		}
	}
}

// recover ends the faults that last, and waits under load until the node has mended itself. It gets only the
// help that the manual asks of an operator, which is to lift quarantines, and is spared the longer backoffs.
func (c *chaos) recover() {
	c.mendAll()
	expect.OK(c.t, os.RemoveAll(c.path("nvml.xids")))
	c.until(func(status api.Status) string {
		c.help(status)
		if i := slices.IndexFunc(c.doomed, func(p process) bool { return !p.gone() }); i >= 0 {
			return fmt.Sprintf("the frozen %s (%s) lives on", c.doomed[i].role, c.doomed[i])
		}
		if i := slices.IndexFunc(c.commands, func(cmd chaosCommand) bool { return len(cmd.ended) == 0 }); i >= 0 {
			return fmt.Sprint("launcherctl ", c.commands[i].args, " does not end")
		}
		return unwell(status)
	})
	for _, cmd := range c.commands {
		if o := <-cmd.ended; o.code != 0 && (o.code != 1 && o.code != 2 || o.stderr == "" || breakdown.MatchString(o.stderr)) {
			c.t.Errorf("launcherctl %s ended with status %d: %s", cmd.args, o.code, o.stderr)
		}
	}
	c.commands, c.doomed = nil, nil
	c.load.stop()
	c.note("recovered")
}

// help disregards errors, since it comes again while it is needed.
func (c *chaos) help(status api.Status) {
	client := c.client()
	defer client.Close()
	hardware, _ := client.Devices(c.t.Context())
	for _, d := range hardware.Devices {
		if d.Hold.Kind == fleet.Quarantine {
			_, _ = client.Uncordon(c.t.Context(), []string{strconv.Itoa(d.Index)})
		}
	}
	for _, m := range status.Models {
		if slices.ContainsFunc(m.Workers, func(w api.Worker) bool { return time.Until(w.RetryAt) > 2*time.Second }) {
			c.note("  start %s, to cut its backoff short", m.Name)
			_ = client.Change(c.t.Context(), "start", api.Target{Model: m.Name})
		}
	}
}

// unwell says what is amiss with the plugin, or with the models that always run.
func unwell(status api.Status) string {
	workers := 0
	for _, m := range status.Models {
		for _, w := range m.Workers {
			if m.Name != "a" && m.Name != "b" {
				continue
			}
			if workers++; w.State != fleet.Ready || w.Replacing {
				return w.ID + " has not recovered"
			}
		}
	}
	switch {
	case workers != chaosWorkers:
		return fmt.Sprint("there are ", workers, " workers")
	case status.Configuration.Changing:
		return "a change does not end"
	case status.Plugins[0].State != "ready":
		return "the plugin has not recovered"
	}
	return ""
}

// checkAtRest holds a node without load to having just what it needs.
func (c *chaos) checkAtRest() {
	for _, model := range []string{"a", "b"} {
		c.until(func(status api.Status) string {
			c.help(status)
			q, client := question{model: model, tokens: 2}, api.GatewayClient(status.Endpoints[0])
			defer client.CloseIdleConnections()
			r := q.ask(client, status.Endpoints[0], c.patience)
			if ending, acceptable := q.judge(r); ending != endedWhole || !acceptable {
				return fmt.Sprintf("%s does not serve: %+v", model, r)
			}
			return ""
		})
	}
	c.until(func(status api.Status) string {
		c.help(status)
		for _, check := range []func(api.Status) string{unwell, leakedTickets, c.leakedProcesses, c.leakedDescriptors} {
			if complaint := check(status); complaint != "" {
				return complaint
			}
		}
		return ""
	})
	c.checkRecords()
}

func leakedTickets(status api.Status) string {
	for _, m := range status.Models {
		if m.InFlight != 0 || m.Queued != 0 || slices.ContainsFunc(m.Workers, func(w api.Worker) bool { return w.InFlight != 0 }) {
			return "a ticket of " + m.Name + " has leaked"
		}
	}
	if status.Keys[0].InFlight != 0 {
		return "a place in the key's count has leaked"
	}
	return ""
}

func (c *chaos) leakedProcesses(status api.Status) string {
	want := map[string]int{"daemon": 1, "plugin": 1}
	for _, m := range status.Models {
		for _, w := range m.Workers {
			if m.Name != "a" && m.Name != "b" {
				return w.ID + " does not unload"
			}
			attempt := fmt.Sprint(strings.Replace(w.ID, "/", ".", 1), "/", w.Attempt)
			if want["shim "+attempt], want["engine "+attempt] = 1, 1; m.Name == "a" {
				want["sleep "+attempt] = 2
			}
		}
	}
	have := c.census().roles()
	if have["watch"] == 1 || c.descriptors == nil { // later, it may be waiting out a backoff
		want["watch"] = 1
	}
	switch diff := cmp.Diff(want, have); {
	case diff != "":
		return "processes (-want +got):\n" + diff
	case slices.ContainsFunc(childrenOf(c.t, status.PID), func(pid int) bool { return !alive(pid) }):
		return "the daemon has a child that it does not reap"
	case len(c.scratchFolders()) != chaosWorkers:
		return fmt.Sprint("one of these scratch folders has leaked: ", c.scratchFolders())
	}
	return ""
}

// leakedDescriptors compares the daemon's, kind by kind, with those that it had at its first rest.
func (c *chaos) leakedDescriptors(status api.Status) string {
	daemon, err := procfs.NewProc(status.PID)
	expect.OK(c.t, err)
	targets, err := daemon.FileDescriptorTargets()
	expect.OK(c.t, err)
	open := map[string]int{}
	for _, target := range targets {
		open[descriptorKind.FindString(target)]++
	}
	if c.descriptors == nil {
		c.descriptors = maps.Clone(open)
		c.descriptors["socket"] += chaosWorkers // the connections for their metrics come and go
	}
	for kind, count := range open {
		if count > c.descriptors[kind] {
			return fmt.Sprintf("the daemon has the descriptors %v, and may have %v: %s", open, c.descriptors, targets)
		}
	}
	if stored := c.show().stored; stored != len(status.Endpoints)+1 {
		return fmt.Sprint("the manager stores ", stored, " descriptors")
	}
	return ""
}

var descriptorKind = regexp.MustCompile(`^(socket|pipe|anon_inode:.*|/)`)

var breakdown = regexp.MustCompile(`panic|fatal error|DATA RACE`)

// checkRecords looks at what has been written down since the last rest. It then empties
// the daemon's log, so that a failure prints only the round that it came in.
func (c *chaos) checkRecords() {
	expect.Contains(c.t, c.read("users-of-0"), "LAUNCHERD_WORKER=")
	expect.Equal(c.t, "GPUs that were given out twice", c.read("given-twice"), "")
	expect.Equal(c.t, "breakdowns in the daemon's log", breakdown.FindString(c.read("daemon.log")), "")
	if restarts, kills := c.show().restarts, c.made["kill a daemon"]; restarts > kills {
		c.t.Errorf("the daemon has been restarted %d times, and killed only %d", restarts, kills)
	}
	if !c.t.Failed() {
		expect.OK(c.t, os.Truncate(c.path("daemon.log"), 0))
	}
}
