package e2e

import (
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"launcherd/internal/expect"
)

const keyedModel = "[models.m]\nmodel = 'org/m'\naliases = 'chat'\n"

// keyFiles returns what `key add` has left in the node's folder.
func (n *node) keyFiles() []string {
	secrets, _ := filepath.Glob(n.path("keys/*"))
	tables, _ := filepath.Glob(n.path("conf.d/*key-*"))
	return append(secrets, tables...)
}

// keyRefused runs a key command that must change nothing and print no secret.
func (n *node) keyRefused(want string, args ...string) {
	n.t.Helper()
	before := n.keyFiles()
	o := n.run(append([]string{"key"}, args...)...)
	expect.Equal(n.t, "exit status and output", []any{o.code, o.stdout}, []any{2, ""})
	expect.Contains(n.t, o.stderr, want)
	expect.Equal(n.t, "files", n.keyFiles(), before)
}

func TestKeysAreAddedListedAndRemovedWithNoDaemon(t *testing.T) {
	t.Parallel()
	n := newNode(t, keyedModel)
	expect.Contains(t, n.ctl("key", "list"), "no keys")
	secret := n.ctl("key", "add", "ann@example.com", "--priority", "-1", "--models", "chat", "--max-concurrency", "4",
		"--tenant-header", "x-user", "--allow", "worker,tenant")
	expect.Equal(t, "the secret's file", n.read("keys/ann@example.com"), secret)
	expect.Equal(t, "its mode", modeOf(t, n.path("keys/ann@example.com")), 0o640)
	added := decode[struct{ Secret string }](t, n.ctl("key", "add", "bob", "--json"))
	expect.Equal(t, "the secret in JSON", added.Secret+"\n", n.read("keys/bob"))
	expect.Lacks(t, n.run("check").all(), "key")

	listed := n.ctl("key", "list")
	expect.Contains(t, strings.Join(strings.Fields(listed), " "), "ann@example.com -1 m 4 X-User worker,tenant", "bob 0 all - - -")
	expect.Lacks(t, listed+n.ctl("key", "list", "--json"), added.Secret)

	n.ctl("key", "remove", "ann@example.com")
	n.keyRefused("--force", "remove", "bob")
	n.ctl("key", "remove", "bob", "--force")
	expect.Equal(t, "files left", len(n.keyFiles()), 0)
}

func TestARefusedKeyLeavesNothingAndReplacesNothing(t *testing.T) {
	t.Parallel()
	n := newNode(t, keyedModel+"[keys.old]\nfile = '../keys/taken'\n")
	n.write("keys/taken", "a-secret-of-old")
	n.write("conf.d/key-other.toml", "# the operator's")
	n.keyRefused("cannot name a key", "add", "../escape")
	n.keyRefused("already a key", "add", "old")
	n.keyRefused("keys/taken already exists", "add", "taken")
	n.keyRefused("key-other.toml already exists", "add", "other")
	n.keyRefused(`did you mean "chat"?`, "add", "a", "--models", "chatt")
	n.keyRefused("is empty", "add", "a", "--models", "")
	n.keyRefused("credential", "add", "a", "--tenant-header", "authorization")
	n.keyRefused("conf.d/test.toml:4", "remove", "old", "--force")
	n.keyRefused("no key", "remove", "../launcherd.toml")
	expect.Equal(t, "the old secret", n.read("keys/taken"), "a-secret-of-old")

	n.configure("gateway.auth = 'none'")
	n.keyRefused("test.toml:1: gateway.auth", "add", "a")
}

func TestKeysCanBeChangedInABrokenConfiguration(t *testing.T) {
	t.Parallel()
	n := newNode(t, keyedModel+"replicas = 0")
	n.ctl("key", "add", "a", "--models", "m")
	expect.OK(t, os.Remove(n.path("keys/a")))
	n.configure("")
	expect.Contains(t, n.run("key", "add", "b").stderr, "is added", "will not start", "keys.a.file")
	n.ctl("key", "remove", "a")

	n.ctl("key", "add", "c")
	n.write("conf.d/key-c.toml", n.read("conf.d/key-c.toml")+keyedModel)
	n.keyRefused("written by hand", "remove", "c")
}

func TestKeyAddSaysWhichFileToMake(t *testing.T) {
	t.Parallel()
	n := newNode(t, "")
	cmd := exec.Command(program("launcherctl"), "key", "add", "a", "--config", n.path("absent.toml"))
	cmd.Env = n.env
	expect.Contains(t, execute(t, cmd).stderr, "absent.toml: make it first")
	expect.Equal(t, "files", len(n.keyFiles()), 0)
}

func TestAKeyChangeIsLiveOrSaysThatItIsNot(t *testing.T) {
	t.Parallel()
	n := serve(t, keyedModel)
	with := func(secret string) reply {
		return fetch(n.endpoint(), "/v1/models", "", "Authorization", "Bearer "+strings.TrimSpace(secret))
	}
	a, b := n.run("key", "add", "a"), n.ctl("key", "add", "b")
	expect.Contains(t, a.stderr, "is live")
	answered(t, with(a.stdout), http.StatusOK)
	n.ctl("key", "remove", "a")
	answered(t, with(a.stdout), http.StatusUnauthorized)

	n.write("other/launcherd.toml", `state_dir = "$DIR/state"`)
	stray := n.run("key", "add", "stray", "--config", n.path("other/launcherd.toml"))
	expect.Equal(t, "exit status for another configuration's daemon", stray.code, 1)
	expect.Contains(t, stray.stderr, "not live", "does not read")

	n.write("conf.d/broken.toml", "[keys")
	c := n.run("key", "add", "c")
	expect.Equal(t, "exit status", c.code, 1)
	expect.Contains(t, c.stderr, "not live", "broken.toml")
	expect.Equal(t, "the secret, printed all the same", c.stdout, n.read("keys/c"))
	answered(t, with(b), http.StatusOK)
}
