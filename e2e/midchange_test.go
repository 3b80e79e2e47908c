package e2e

import (
	"net/http"
	"os"
	"testing"

	"launcherd/internal/expect"
	"launcherd/internal/nvmlprobe/nvmltest"
)

// fullService is a service whose only model has the only GPU, and loads while the file "loaded" exists.
func fullService(t *testing.T) *manager {
	t.Helper()
	n := newNode(t, slowModel(1))
	n.fakeGPUs(nvmltest.Node{GPUs: 1})
	n.write("loaded", "")
	m := n.manage(0)
	m.awaitReady()
	return m
}

func slowModel(n int) string { return modelWith("m", seed(n), faulty("wait-for:$DIR/loaded")) }

// whileLoading runs a command, and returns once that has led to one more engine, which stays loading.
func (m *manager) whileLoading(command string) (finish func() outcome) {
	m.t.Helper()
	expect.OK(m.t, os.Remove(m.path("loaded")))
	before, result := len(m.engines()), m.inBackground(command)
	m.await("another engine loads", func() bool { return len(m.engines()) > before })
	return func() outcome {
		m.write("loaded", "")
		o := result()
		m.await("the change has ended", func() bool { return !m.status().Configuration.Changing })
		m.awaitReady()
		return o
	}
}

func TestAChangeGoesOnWhereItWasAfterAReloadOrACrash(t *testing.T) {
	t.Parallel()
	m := fullService(t)
	m.configure(slowModel(2))
	finish := m.whileLoading("apply")
	m.ctl("reload")
	o := finish()
	expect.Equal(t, "the exit status of the apply", o.code, 0)
	expect.Equal(t, "seeds", m.seeds("m"), []string{"2"})
	expect.Equal(t, "engines started", len(m.engines()), 2)

	m.configure(slowModel(3))
	finish = m.whileLoading("apply")
	m.crash()
	finish()
	expect.Equal(t, "seeds after the crash", m.seeds("m"), []string{"3"})
	expect.Equal(t, "engines started after the crash", len(m.engines()), 3)
}

func TestARollbackGoesOnAfterAReload(t *testing.T) {
	t.Parallel()
	m := fullService(t)
	m.apply(slowModel(2))
	finish := m.whileLoading("rollback")
	m.ctl("reload")
	finish()
	expect.Equal(t, "seeds", m.seeds("m"), []string{"1"})
	expect.Equal(t, "engines started", len(m.engines()), 3)
	expect.Contains(t, m.ctl("status"), "rollback` has taken them back")
}

func TestEditsThatAReloadTakesUpAreCheckedBeforeAnythingDrains(t *testing.T) {
	t.Parallel()
	m := fullService(t)
	before := m.identities("m")
	m.configure(modelWith("m", "args = '--no-such-flag'"))
	m.ctl("reload")
	m.await("the edit has been rejected", func() bool { c := m.status().Configuration; return c.Notice != "" && !c.Changing })
	expect.Contains(t, m.ctl("status"), "--no-such-flag")
	expect.Equal(t, "workers", m.identities("m"), before)
	answered(t, m.complete("m", "hello"), http.StatusOK)
}
