package e2e

import (
	"net/http"
	"slices"
	"strings"
	"testing"

	"launcherd/internal/expect"
	"launcherd/internal/fleet"
	"launcherd/internal/trend"
)

func TestThePageGivesReasonsAndTrendsButNoLogTextOrKeyName(t *testing.T) {
	t.Parallel()
	const all, limited = "sk-0123456789abcdef-all", "sk-0123456789abcdef-limited"
	const settings = `
		keys.HIDDEN-a.file = "$DIR/all"
		keys.HIDDEN-b = { file = "$DIR/limited", models = ["m"] }
		models.m.model = "org/m"
		models.broken = { model = "org/broken", env.ENGINESIM_FAULTS = "say:ValueError: HIDDEN;exit:3" }
	`
	n := newNode(t, settings)
	n.write("all", all)
	n.write("limited", limited)
	n.start()
	n.awaitWorker("m/0", in(fleet.Ready))
	n.await("the engine's line is known", func() bool { return strings.Contains(n.worker("broken/0").ErrorLine, "HIDDEN") })
	n.configure(settings + "keys.HIDDEN-c.file = 'absent'")
	expect.Contains(t, n.run("apply").stderr, "HIDDEN-c")

	endpoint := n.endpoint()
	data := func(key string) reply { return fetch(endpoint, "/status/data.json", "", "X-Api-Key", key) }
	expect.Contains(t, n.ctl("status"), "status page is at "+endpoint+"/status/\n")
	answered(t, data(""), http.StatusUnauthorized)

	type view struct {
		Models []struct{ Points []trend.Point }
	}
	n.await("the trend has a stream and its tokens", func() bool {
		answered(t, fetch(endpoint, "/v1/completions", `{"model":"m","prompt":"x","max_tokens":16,"stream":true}`, "X-Api-Key", all), http.StatusOK)
		return slices.ContainsFunc(decode[view](t, data(limited).body).Models[0].Points, func(p trend.Point) bool {
			return p.Window > 0 && p.Admitted > 0 && p.Generated > 0 && p.InEngine > 0 && p.FirstToken > 0
		})
	})
	fetch(endpoint, "/v1/completions", completion("m", "[[sim:crash]]"), "X-Api-Key", all, "X-Request-Id", "HIDDEN")
	n.await("the crash is known", func() bool { return len(n.events("crashed")) > 0 })

	shown := data(all).body
	expect.Contains(t, shown, "broken/0 failed to start: vLLM exited with status 3", "m/0 crashed: vLLM was killed with SIGKILL", "is not applied")
	expect.Lacks(t, shown, "HIDDEN")
	shown = data(limited).body
	expect.Contains(t, shown, "m/0 crashed")
	expect.Lacks(t, shown, "broken")
}
