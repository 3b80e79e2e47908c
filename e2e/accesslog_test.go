package e2e

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"launcherd/internal/expect"
)

func TestTheAccessLogFollowsApplyAndLosesNothingInAHandOver(t *testing.T) {
	t.Parallel()
	const model = "models.m.model = 'org/m'\n"
	m := service(t, model)
	logTo := func(name string) { m.configure(model + fmt.Sprintf("gateway.access_log = '$DIR/%s'\n", name)) }
	ask := func(id string) {
		answered(t, fetch(m.endpoint(), "/v1/completions", completion("m", "private"), "X-Request-Id", id), http.StatusOK)
	}
	logged := func(name string) (ids []string) {
		for line := range strings.Lines(m.read(name)) {
			expect.Lacks(t, line, "private")
			ids = append(ids, gjson.Get(line, "request_id").Str)
		}
		return slices.Sorted(slices.Values(ids))
	}

	logTo("absent/access.log")
	expect.Contains(t, m.run("apply").stderr, "gateway.access_log", "no such file or directory")
	ask("unlogged")
	logTo("first.log")
	m.ctl("apply")
	ask("first")
	m.await("the line is written", func() bool { return slices.Equal(logged("first.log"), []string{"first"}) })

	logTo("second.log")
	m.ctl("apply")
	release := m.hold("m", "X-Request-Id", "old daemon")
	m.ctl("reload")
	ask("new")
	answered(t, release(), http.StatusOK)
	ask("last")
	m.stop()
	expect.Equal(t, "the second log", logged("second.log"), []string{"last", "new", "old_daemon"})
	expect.Equal(t, "the first log", logged("first.log"), []string{"first"})
	expect.Equal(t, "what others may do with it", modeOf(t, m.path("first.log"))&0o007, 0)
}

func TestAChatIsLoggedWithTheEnginesOwnCountOfTokens(t *testing.T) {
	t.Parallel()
	n := serve(t, "models.m.model = 'org/m'\ngateway.access_log = '$DIR/access.log'\n")
	n.ctl("chat", "Hello", "--max-tokens", "8")
	n.await("the line is written", func() bool { return strings.HasSuffix(n.read("access.log"), "\n") })
	expect.Contains(t, n.read("access.log"), `"completion_tokens":8`)
	expect.Lacks(t, n.read("access.log"), "tokens_estimated")
}
