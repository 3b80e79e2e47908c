//go:build real

package host

import (
	"strings"
	"testing"

	"launcherd/internal/expect"
)

// jobScript reports what it was given, asks the model, and waits for a file. `run` or the task prolog provides the model.
const jobScript = `#!/bin/bash
env | grep ^OPENAI_ | sed 's/^/export /' >"env-$SLURM_JOB_ID"
launcherctl chat Hello >/dev/null && echo "answered in life ${SLURM_RESTART_COUNT:-0}"
until [ -e "end-$SLURM_JOB_ID" ]; do sleep 0.1; done
`

// bootJobCluster returns a cluster whose catalogue has the models small and broken.
func bootJobCluster(t *testing.T, s site) *cluster {
	c := bootCluster(t, s)
	c.write("/etc/launcherd/jobs/catalogue.toml", "644", `
		runtimes.default = { command = ['`+enginesim+`'], env = { HF_HUB_OFFLINE = 1, ENGINESIM_FAULTS = 'children' } }
		models.small.model = 'org/small'
		models.broken = { model = 'org/broken', env.ENGINESIM_FAULTS = 'fail:kv-cache-too-small' }`)
	c.write("/usr/local/bin/job.sh", "755", jobScript)
	return c
}

// submitBoth starts one job of each kind for alice, and returns once both have been answered.
func (c *cluster) submitBoth() (jobs []string) {
	c.t.Helper()
	jobs = []string{
		c.submit("alice", "LAUNCHERD_MODEL=small", "--gres=gpu:2", "--open-mode=append", "/usr/local/bin/job.sh"),
		c.submit("alice", "--gres=gpu:2", "--open-mode=append", "--wrap",
			"launcherctl run small --config /etc/launcherd/jobs/catalogue.toml --endpoint-file endpoint -- job.sh; exit"),
	}
	for _, job := range jobs {
		c.awaitOutput("alice", job, "answered in life 0")
	}
	return jobs
}

// awaitNothingOfAlice waits until she has no process, no job folder and no endpoint file.
func (c *cluster) awaitNothingOfAlice() {
	c.t.Helper()
	c.await("nothing of alice's jobs is left", func() bool {
		return c.try("sh", "-c", "find /proc /tmp -maxdepth 1 -user alice; ls /home/alice/endpoint").stdout == ""
	})
	c.awaitNode("idle")
}

func (c *cluster) expectJob(job, state string, prints ...string) {
	c.t.Helper()
	got, output := c.awaitEnd(job), c.output("alice", job)
	if got != state {
		c.t.Errorf("job %s is %s, not %s:\n%s", job, got, state, output)
	}
	expect.Contains(c.t, output, prints...)
}

func TestAJobHasAModelOfItsOwnAndLeavesNothing(t *testing.T) {
	t.Parallel()
	c := bootJobCluster(t, site{})
	jobs := c.submitBoth()

	engines := c.sh(`for p in /proc/[0-9]*; do if grep -qsa 'serve.org/smal[l]' $p/cmdline; then stat -c %U $p; fi; done`)
	expect.Equal(t, "the users of the engines, two for each job", strings.Fields(engines), []string{"alice", "alice", "alice", "alice"})
	for _, job := range jobs {
		env := "/home/alice/env-" + job
		ask := func(user, header string) string {
			return c.run(as(user, "curl", "--silent", "--output", "/dev/null", "--write-out", "%{http_code}", "--header", header,
				"--json", `{"prompt": "Hello"}`, c.sh(". "+env+"; echo $OPENAI_BASE_URL/completions"))...)
		}
		expect.Equal(t, "the answer to alice", ask("alice", c.sh(". "+env+"; echo Authorization: Bearer $OPENAI_API_KEY")), "200")
		expect.Equal(t, "the answer to bob", ask("bob", "Authorization: Bearer guess"), "401")
	}
	sockets := strings.Fields(c.sh("find /tmp -user alice -type s"))
	expect.Equal(t, "sockets, of launchers and engines", len(sockets), 2+4)
	for _, path := range append(sockets, "/home/alice/endpoint") {
		expect.Contains(t, c.try(as("bob", "cat", path)...).stderr, "Permission denied")
	}

	for _, job := range jobs {
		c.run("touch", "/home/alice/end-"+job)
		c.expectJob(job, "COMPLETED")
	}
	c.awaitNothingOfAlice()

	jobs = c.submitBoth()
	c.run("scontrol", "requeue", strings.Join(jobs, ","))
	c.awaitNothingOfAlice()
	for _, job := range jobs {
		c.hurry(job)
	}
	for _, job := range jobs {
		c.awaitOutput("alice", job, "answered in life 1")
	}
	c.run(append([]string{"scancel"}, jobs...)...)
	for _, job := range jobs {
		c.expectJob(job, "CANCELLED")
	}
	c.awaitNothingOfAlice()
}

// Slurm looks at time limits every 30 s, and a minute is the shortest.
func TestATimeLimitLeavesNothing(t *testing.T) {
	t.Parallel()
	c := bootJobCluster(t, site{})
	jobs := c.submitBoth()
	for _, job := range jobs {
		c.run("scontrol", "update", "job="+job, "EndTime=now+2")
	}
	for _, job := range jobs {
		c.expectJob(job, "TIMEOUT")
	}
	c.awaitNothingOfAlice()
}

func TestAJobsStepsShareItsModelAndMistakesFailOnlyTheJob(t *testing.T) {
	t.Parallel()
	c := bootJobCluster(t, site{})
	steps := c.submit("alice", "LAUNCHERD_MODEL=small", "--gres=gpu:1", "--ntasks=3", "--wrap",
		`{ echo $OPENAI_API_KEY; srun printenv OPENAI_API_KEY; } | uniq -c`)
	broken := c.submit("alice", "LAUNCHERD_MODEL=broken", "--gres=gpu:1", "--wrap", "touch harm")
	gpuless := c.submit("alice", "LAUNCHERD_MODEL=small", "CUDA_VISIBLE_DEVICES=0", "--wrap", "launcherctl status --json")
	var hostile []string
	for _, name := range []string{"small\nexport BASH_ENV=$(touch harm)", `'"; touch harm; $(touch harm)`, "org/small"} {
		hostile = append(hostile, c.submit("alice", "LAUNCHERD_MODEL="+name, "--wrap", "touch harm"))
	}

	c.expectJob(steps, "COMPLETED", "4 sk-")
	c.expectJob(broken, "FAILED", "engine: ValueError", "Its whole log is in /home/alice/")
	c.expectJob(gpuless, "COMPLETED", "no GPUs", `"devices": []`)
	for _, job := range hostile {
		c.expectJob(job, "FAILED", "it has small, broken")
	}
	expect.Equal(t, "harm", c.sh("find / -xdev -name harm"), "")

	// With no batch script, the tasks all ask at once.
	keys := c.run(as("alice", "LAUNCHERD_MODEL=small", "sh", "-c", "srun --gres=gpu:1 --ntasks=3 printenv OPENAI_API_KEY | grep ^sk- | uniq -c")...)
	expect.Contains(t, keys, "3 sk-")
	c.awaitNothingOfAlice()
}
