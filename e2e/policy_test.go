package e2e

import (
	"net/http"
	"slices"
	"strings"
	"syscall"
	"testing"

	"launcherd/internal/events"
	"launcherd/internal/expect"
	"launcherd/internal/fleet"
	"launcherd/internal/tune/policy"
	"launcherd/internal/tune/served"
)

func TestTrafficServedFeedsTheWizardAndShowsDrift(t *testing.T) {
	t.Parallel()
	n := serve(t, modelWith("m"))
	early := n.run("tune", "wizard", "m")
	expect.Contains(t, early.stderr, "too little traffic", "0 requests")
	for range served.MinRequests {
		answered(t, n.complete("m", strings.Repeat("word", 100)), http.StatusOK)
	}
	type answer struct {
		MemoryLimit int `json:"memory_limit"`
		Served      served.Summary
	}
	var got answer
	n.await("the engine has told of its cache", func() bool {
		got = decode[answer](t, n.run("tune", "wizard", "m", "--json").stdout)
		return got.MemoryLimit > 0
	})
	expect.Equal(t, "lengths", []served.Spread{got.Served.Prompt, got.Served.Reply}, []served.Spread{{Mean: 100}, {Mean: 4}})
	expect.Contains(t, n.run("tune", "wizard", "m", "--throughput", "10", "--latency-sec", "4").all(),
		"--gpu-blocks 153520 --block-size 16 --isl-mean 100", "never full", "[models.m.admission]", "concurrency = 46")
	expect.Contains(t, n.ctl("tune", "advise"), "m has no policy", "batch_cap")

	for tokens, drifted := range map[float64]bool{110: false, 2000: true} {
		tuned := fleet.Tuned{Flags: []string{"--seed", "1"}, Workload: fleet.TunedFor{InputTokens: tokens, OutputTokens: 4}}
		expect.OK(t, n.client().Tune(t.Context(), "m", &tuned))
		expect.Equal(t, "drift", strings.Contains(n.ctl("status"), "drifted"), drifted)
	}
}

// The literal policy drafts four deep for short prompts, and so acts whatever the machine's speed.
func TestPolicyTellsOfItsDecisionsAndRollsTheWorkersOver(t *testing.T) {
	t.Parallel()
	n := serve(t, modelWith("m", "replicas = 2", "speculative = { method = 'ngram', num_speculative_tokens = 2 }",
		"tuning = { policy = 'literal', restarts = true, restart_after = '1s', ttft_goal = '1h', tpot_goal = '1h' }"))
	reached := func(attempt int) func() bool {
		return func() bool {
			answered(t, n.complete("m", "hello"), http.StatusOK)
			return n.model("m").State == "ready" && !slices.ContainsFunc([]string{"m/0", "m/1"}, func(id string) bool {
				return n.worker(id).Attempt < attempt || n.worker(id).State != "ready"
			})
		}
	}
	n.await("both workers have been replaced", reached(2))
	expect.Contains(t, flagValue(n.engine("m/1").Args, "--speculative-config"), `"num_speculative_tokens":4`)

	told := n.events("policy")
	i := slices.IndexFunc(told, func(e events.Entry) bool {
		return strings.Contains(e.Message, "batch_cap goes from 32 to 16: the queue is below")
	})
	if i < 0 || decode[policy.Observation](t, string(told[i].Observation)).Workers == 0 {
		t.Errorf("no decision with its observation in %+v", told)
	}
	expect.Contains(t, n.ctl("tune", "advise", "m"), "m has the literal policy", "the mean prompt is below 200 tokens")

	n.await("the settings are stored", func() bool { return present(n.path("state/overlays.json")) })
	_ = n.signal(syscall.SIGKILL)
	n.start()
	n.await("the next daemon's policy has taken them up", func() bool { return strings.Contains(n.ctl("events"), "from the engine settings that it had") })
	n.slots()
	expect.Equal(t, "the attempts", []int{n.worker("m/0").Attempt, n.worker("m/1").Attempt}, []int{2, 2})
	expect.Lacks(t, n.ctl("events"), "with their own settings")

	n.apply(modelWith("m", "replicas = 2", "speculative = { method = 'ngram', num_speculative_tokens = 2 }"))
	n.await("both have their own settings again", reached(3))
	expect.Contains(t, flagValue(n.engine("m/1").Args, "--speculative-config"), `"num_speculative_tokens":2`)
	expect.Lacks(t, n.read("state/overlays.json"), "speculative")
}

func TestSettingsOfThePolicyThatCannotStartAreTakenBack(t *testing.T) {
	t.Parallel()
	n := newNode(t, modelWith("m", "replicas = 2", "speculative = { method = 'ngram', num_speculative_tokens = 2 }",
		"env.ENGINESIM_SCRIPT = '$DIR/script'", "tuning = { policy = 'literal', restarts = true, restart_after = '1s' }"))
	n.write("script", "\n\nfail:tp-heads\n\n")
	n.start()
	n.await("the policy gives up", func() bool {
		return slices.ContainsFunc(n.events("policy"), func(e events.Entry) bool { return strings.Contains(e.Message, "m keeps the settings that it had") })
	})
	n.slots()
	for _, id := range []string{"m/0", "m/1"} {
		expect.Contains(t, flagValue(n.engine(id).Args, "--speculative-config"), `"num_speculative_tokens":2`)
	}
	expect.Equal(t, "the other worker's attempt", n.worker("m/1").Attempt, 1)
	expect.Contains(t, n.ctl("tune", "advise", "m"), "these settings have failed")
}
