package config

import (
	"testing"
	"time"

	"launcherd/internal/fleet"
)

func TestAPluginIsNamedAsAPolicyAndHasTheDefaultBehindIt(t *testing.T) {
	c, dir := load(t, files{
		"main.toml": gemma + "routing.policy = 'sticky'\n[models.b]\nmodel = 'b'\nrouting.policy = 'Round-Robin'",
		"conf.d/p.toml": `[plugins.sticky]
command = "./sticky serve"
env = { CUDA_VISIBLE_DEVICES = "" }
env_file = "p.env"
[plugins.idle]
command = ["./absent"]
deadline = "5ms"`,
		"conf.d/sticky": "", "conf.d/p.env": "A=b",
	})
	equal(t, c.Plugins, []fleet.Plugin{
		{
			Name: "sticky", Command: []string{dir + "/conf.d/sticky", "serve"}, Dir: dir + "/conf.d", Deadline: 50 * time.Millisecond,
			Env: fleet.Env{"CUDA_VISIBLE_DEVICES": {}, "A": {Text: "b", Secret: true}},
		},
		{Name: "idle", Command: []string{dir + "/conf.d/absent"}, Dir: dir + "/conf.d", Deadline: 5 * time.Millisecond},
	})
	a, b := c.Models[0], c.Models[1]
	equal(t, []any{a.Plugin, a.Limits.Policy, b.Plugin, b.Limits.Policy}, []any{"sticky", fleet.CacheAware, "", fleet.RoundRobin})
	expect(t, Problems(c.Warnings), dir, ":5: no model uses plugins.idle", ":6: … build it")
}

func TestABadPluginIsRefused(t *testing.T) {
	eachRefused(t, "", map[string]string{
		"[plugins.p]":                                    "does not say what to run",
		"plugins.p = 'x'":                                "must be a table",
		"plugins.round-robin.command = 'x'":              "built-in policy",
		"plugins.'a b'.command = 'x'":                    "cannot name a plugin",
		"[plugins.v1.2]\ncommand = 'x'":                  `write [plugins."v1.2"]`,
		"plugins.p = { command = 'x', deadline = '1m' }": "at most 10s",
		gemma + "routing.policy = 'cache_aware'":         `did you mean "cache-aware"?`,
	})
}

func TestADetectorIsNamedOrSelectedByItsKeys(t *testing.T) {
	for keys, want := range map[string]fleet.Limits{
		"detector = 'Utilization'":                                {Detector: fleet.Utilization},
		"kv_usage = '90%', queue_depth = 3":                       {Detector: fleet.Utilization, KVUsage: 0.9, QueueDepth: 3},
		"headroom = 0.1, concurrency = 48":                        {Detector: fleet.Concurrency, Concurrency: 48, Headroom: 0.1},
		"detector = 'concurrency', concurrency = 1, headroom = 0": {Detector: fleet.Concurrency, Concurrency: 1},
	} {
		want.Policy, want.MaxWaiting, want.WaitBudget = fleet.CacheAware, 8, time.Second/2
		want.QueueRequests, want.QueueBytes, want.QueueWait = 10_000, 2<<30, 10*time.Minute
		equal(t, loadGemma(t, "queue.wait_budget = '0.5s'\nadmission = {"+keys+"}").Limits, want)
	}
}

func TestAnotherDetectorsKeyIsNeverIgnored(t *testing.T) {
	eachRefused(t, gemma+"[models.gemma.admission]\n", map[string]string{
		"detector = 'concurrency'":                       ":4: … add concurrency",
		"headroom = 0.1":                                 ":4: … add concurrency",
		"detector = 'concurrency'\nmax_concurrency = 48": `:5: … is for the "aimd" detector, but detector selects "concurrency": use concurrency instead`,
		"kv_usage = 0.5\ndetector = 'aimd'":              `:4: … is for the "utilization" detector … remove it`,
		"concurrency = 4\nqueue_depth = 2":               `:5: … but concurrency selects "concurrency"`,
		"detector = 'fixed'\nconcurrency = 4":            `must be "aimd" or`,
		"kv_usage = 80":                                  `such as 0.8 or "80%"`,
		"kv_usage = 0":                                   "above 0",
		"concurrency = 4\nheadroom = nan":                "from 0 to 1",
	})
}
