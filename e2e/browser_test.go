//go:build real

package e2e

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/chromedp/chromedp"

	"launcherd/internal/api"
	"launcherd/internal/expect"
	"launcherd/internal/fleet"
	"launcherd/internal/nvmlprobe/nvmltest"
)

func TestBrowserShowsABusyNodeWhoseNamesAreFullOfMarkup(t *testing.T) {
	t.Parallel()
	var (
		name   = `<img/src=x/onerror=alert(1)>"'&amp;</script>` + strings.Repeat("<b>long</b>", 12)
		alias  = `<svg/onload=alert(2)><style>*{visibility=hidden}`
		engine = `<marquee onstart=alert(3)>&lt;`
		reason = `<a href="//elsewhere.invalid">a fan</a>`
	)
	n := newNode(t, fmt.Sprintf(`
		runtimes.odd.command = [%q]
		models.%q = { model = "org/<i>chat", aliases = [%q], tensor_parallel = 2, replicas = 2, args = "--max-num-seqs 4" }
		models.broken = { model = "org/broken", runtime = "odd" }
		models.sleepy = { model = "org/sleepy", load = "on-demand" }
	`, "$DIR/"+engine, name, alias))
	expect.OK(t, os.WriteFile(n.path(engine), []byte("no program"), 0o755))
	n.fakeGPUs(nvmltest.Node{GPUs: 8, Bridges: [][2]int{{0, 1}, {2, 3}}, Cards: map[int]nvmltest.Card{
		5: {RemapPending: true}, 6: {UsedMiB: 60_000, PID: 1, Process: "python"},
	}})
	n.start()
	n.awaitWorker(name+"/1", in(fleet.Ready))
	n.ctl("cordon", "7", "--reason", reason)
	nvmltest.RaiseXid(t, n.path("nvml"), 6, 79)
	n.keepSending(24, func(int) time.Duration { return 0 }, "/v1/completions", func() string {
		return fmt.Sprintf(`{"model":%q,"prompt":"Once","max_tokens":64,"stream":true}`, alias)
	})
	n.await("there is a history", func() bool {
		trends, err := n.client().Trends(t.Context())
		return err == nil && len(trends[name]) >= 5
	})

	b := n.browse(n.endpoint())
	b.awaitText(".model h3", name)
	line := func() string { return evaluate[string](b, `document.querySelector(".chart .line").getAttribute("d")`) }
	first := line()
	if strings.Count(first, ",") < 3 {
		t.Errorf("a fresh page has only the line %q", first)
	}
	n.await("the chart has moved", func() bool { return line() != first })
	n.await("every chart has a line and a figure", func() bool {
		return evaluate[bool](b, `[...document.querySelectorAll(".chart")].filter(c => c.querySelector(".line").getTotalLength() > 0 && /\d/.test(c.querySelector(".now").innerText)).length == 4`)
	})
	b.awaitText(".failure", engine)
	b.awaitText(".events", engine)
	b.awaitText("#verdict", "1 GPU quarantined")
	expect.Contains(t, b.text(".source"), alias, "org/<i>chat")
	expect.Contains(t, b.text(".devices"), "NVLink · NV12", "one PCIe switch · PIX", "GPU 7 is cordoned ("+reason+")", "GPU 5 has a row of memory to remap", "59 / 80 GiB", "30°C", "70 W")
	expect.Contains(t, b.text(".resting"), "It loads when a request asks for it.")
	expect.Equal(t, "elements made of names", evaluate[int](b, `document.querySelectorAll("main :is(img, a, i, script, style, marquee, [onload])").length`), 0)

	b.do(chromedp.Click(chromedp.CSS("summary")), chromedp.Click(chromedp.CSS(`[data-span="600000"]`)))
	b.awaitText(`[aria-pressed="true"]`, "10 min")
	b.do(chromedp.Click(chromedp.CSS(`[data-span="60000"]`)))
	second := line()
	n.await("the page has been drawn again", func() bool { return line() != second })
	expect.Equal(t, "what has the focus", evaluate[string](b, `document.activeElement.innerText`), "1 min")
	expect.Contains(t, b.text(".matrix"), "NV12", "SYS")
	b.inspect("busy")

	at := evaluate[[2]float64](b, `{ const p = document.querySelector(".plot"); p.scrollIntoView(); const r = p.getBoundingClientRect(); [r.right - 2, r.top + 9] }`)
	b.do(chromedp.MouseEvent("mouseMoved", at[0], at[1]))
	b.awaitText(".axis", ":")
}

func TestBrowserAsksForAKeyBehindAProxyAndTellsOfAnOutage(t *testing.T) {
	t.Parallel()
	const all, limited = "sk-0123456789abcdef-all", "sk-0123456789abcdef-limited"
	n := newNode(t, `
		keys.a.file = "$DIR/all"
		keys.b = { file = "$DIR/limited", models = ["mine"] }
		models.mine.model = "org/mine"
		models.other.model = "org/other"
	`)
	n.write("all", all)
	n.write("limited", limited)
	n.start()
	n.awaitReady()
	socket := n.status().Endpoints[1] // which is the same after a restart
	proxy := httptest.NewServer(http.StripPrefix("/some/prefix", &httputil.ReverseProxy{
		Transport:    api.GatewayClient(socket).Transport,
		Rewrite:      func(r *httputil.ProxyRequest) { r.SetURL(&url.URL{Scheme: "http", Host: "localhost"}) },
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, _ error) { w.WriteHeader(http.StatusBadGateway) },
	}))
	t.Cleanup(proxy.Close)

	b := n.browse(proxy.URL+"/some/prefix/", "status of 401", "status of 502", "status of 503")
	enter := func(key string) { b.do(chromedp.SendKeys(chromedp.ID("key"), key+"\r")) }
	b.awaitText("#lock", "needs a key")
	enter("sk-wrong")
	b.awaitText("#refusal", "does not know that key")
	b.inspect("key")
	enter("sk-“curly”")
	b.awaitText("#refusal", "not a key")

	enter(" " + limited + " ")
	b.awaitText("#verdict", "1 model ready")
	expect.Contains(t, b.text("main"), "mine/0 is ready", "workers run on the CPU")
	expect.Lacks(t, b.text("body"), "other")
	b.do(chromedp.Click(chromedp.ID("forget")))
	b.awaitText("#lock", "needs a key")
	expect.Equal(t, "what is left", b.text("main")+evaluate[string](b, `JSON.stringify([sessionStorage, localStorage, document.cookie])`), `[{},{},""]`)

	enter(all)
	b.awaitText("#verdict", "2 models ready")
	b.do(chromedp.Reload())
	b.awaitText("#verdict", "2 models ready")

	expect.OK(t, n.signal(syscall.SIGTERM))
	b.awaitText("#outage", "launcherd cannot be reached")
	expect.Contains(t, b.text("main"), "mine/0")
	b.inspect("outage")
	n.start()
	b.awaitText("#verdict", "2 models ready")
	expect.Equal(t, "the outage's notice", b.text("#outage"), "")
}

func TestBrowserShowsAnEmptyTPUHost(t *testing.T) {
	t.Parallel()
	n, _ := tpuNode(t, "v6e", 4, "")
	n.start()
	b := n.browse(n.endpoint())
	b.awaitText(".devices", "chip 3")
	expect.Contains(t, b.text("body"), "No models", "No model is configured", "Nothing has happened yet")
	expect.Lacks(t, b.text("body"), "GPU")
	b.inspect("tpu")
}
