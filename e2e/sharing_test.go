package e2e

import (
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"launcherd/internal/expect"
)

const twoKeys = `
	[keys.people]
	file = "../people.key"
	[keys.pipeline]
	file = "../pipeline.key"
	priority = -1
`

// withKeys starts a node that has the keys "people" and "pipeline", whose secrets end in their names.
func withKeys(n *node) *node {
	n.write("people.key", "secret-of-people\n")
	n.write("pipeline.key", "secret-of-pipeline\n")
	n.write("conf.d/keys.toml", twoKeys)
	n.start()
	n.awaitReady()
	return n
}

func bearer(key string) []string { return []string{"Authorization", "Bearer secret-of-" + key} }

func TestH2H3OnlyAKeyReachesAnEngineAndItsUseIsCounted(t *testing.T) {
	t.Parallel()
	n := withKeys(newNode(t, "[models.m]\nmodel = 'org/m'"))
	for _, endpoint := range n.status().Endpoints {
		for _, path := range []string{"/v1/completions", "/tokenize", "/score"} {
			answered(t, fetch(endpoint, path, completion("m", "hello")), http.StatusUnauthorized)
		}
		answered(t, fetch(endpoint, "/sleep", "{}", bearer("pipeline")...), http.StatusNotFound)
	}
	expect.Equal(t, "requests that reached the engine", n.receivedInAll(), 0)

	const message = `{"model":"m","max_tokens":7,"messages":[{"role":"user","content":"Hello"}]}`
	answered(t, fetch(n.endpoint(), "/v1/messages", message, "x-api-key", "secret-of-people"), http.StatusOK)
	n.await("the request is counted", func() bool {
		return gjson.Get(n.ctl("status", "--json"), `keys.#(name=="people").[requests,completion_tokens]`).Raw == "[1,7]"
	})
	expect.Lacks(t, fmt.Sprint(n.received(n.worker("m/0").PID), n.ctl("status"), n.read("daemon.log")), "secret-of")

	expect.Contains(t, n.run("chat", "Hello").stderr, "OPENAI_API_KEY")
	n.setenv("OPENAI_API_KEY=secret-of-pipeline")
	n.ctl("chat", "Hello")
}

func TestPeopleGoAheadOfAPipelineThatWasThereFirst(t *testing.T) {
	t.Parallel()
	n := withKeys(newNode(t, "[models.m]\nmodel = 'org/m'\nadmission.max_concurrency = 1"))
	release := n.hold("m", bearer("pipeline")...)
	endpoint, replies := n.endpoint(), make(chan reply, 3)
	for i, key := range []string{"pipeline", "pipeline", "people"} {
		go func() { replies <- fetch(endpoint, "/v1/completions", completion("m", key), bearer(key)...) }()
		n.await("the request waits", func() bool { return n.model("m").Queued == i+1 })
	}
	expect.Equal(t, "bands", gjson.Get(n.ctl("status", "--json"), "models.0.bands.#.[priority,queued]").Raw, "[[0,1],[-1,2]]")

	answered(t, release(), http.StatusOK)
	for range 3 {
		answered(t, <-replies, http.StatusOK)
	}
	expect.Equal(t, "the second request to be served", n.received(n.worker("m/0").PID)[1].Body, completion("m", "people"))
}

func TestAStageChangesOnlyItsOwnFields(t *testing.T) {
	t.Parallel()
	n := serve(t, "[models.m]\nmodel = 'org/m'\n[models.m.stages.fast]\nchat_template_kwargs.enable_thinking = false")
	expect.Contains(t, fetch(n.endpoint(), "/v1/models", "").body, `"id":"m:fast"`)
	answered(t, fetch(n.endpoint(), "/v1/completions", `{"prompt": "a", "model": "m:fast", "chat_template_kwargs": {"lang": "fr"}}`), http.StatusOK)
	got := n.received(n.worker("m/0").PID)[0].Body
	expect.Contains(t, got, `"prompt": "a", "model": "m", `)
	expect.Equal(t, "the merged table", gjson.Get(got, "chat_template_kwargs.[lang,enable_thinking]").Raw, `["fr",false]`)
}

func TestG3ConversationsSpreadOverWorkersAndStayWhereTheyBegan(t *testing.T) {
	t.Parallel()
	n := serve(t, "[models.m]\nmodel = 'org/m'\nreplicas = 2\nenv.ENGINESIM_SPEED = 100")
	endpoint, system := n.endpoint(), strings.Repeat("Answer briefly and politely. ", 100)
	homes, counts := map[int]string{}, map[string]int{}
	for turns := 1; turns <= 3; turns++ {
		for conversation := range 40 {
			turn := fmt.Sprintf(`,{"role":"user","content":"%s"}`, strings.Repeat(fmt.Sprintf("I am customer %d. ", conversation), 40))
			body := fmt.Sprintf(`{"model":"m","max_tokens":1,"messages":[{"role":"system","content":%q}%s]}`, system, strings.Repeat(turn, turns))
			r := fetch(endpoint, "/v1/chat/completions", body)
			answered(t, r, http.StatusOK)
			worker := r.header.Get("X-Launcherd-Worker")
			if turns == 1 {
				homes[conversation] = worker
				counts[worker]++
			}
			expect.Equal(t, fmt.Sprintf("turn %d of conversation %d", turns, conversation), worker, homes[conversation])
		}
	}
	if counts["m/0"] < 10 || counts["m/1"] < 10 {
		t.Errorf("conversations by worker: %v", counts)
	}
}

func TestTCPSpeaksTLSAndTheUnixSocketDoesNot(t *testing.T) {
	t.Parallel()
	donor := httptest.NewTLSServer(nil) // for its certificate
	defer donor.Close()
	key, err := x509.MarshalPKCS8PrivateKey(donor.TLS.Certificates[0].PrivateKey)
	expect.OK(t, err)
	n := newNode(t, "gateway = { tls_cert = '../cert.pem', tls_key = '../key.pem' }\n[models.m]\nmodel = 'org/m'")
	n.write("cert.pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: donor.Certificate().Raw})))
	n.write("key.pem", string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})))
	n.start()
	n.ctl("start")

	resp, err := donor.Client().Get(n.endpoint() + "/ready") // this client checks the certificate
	expect.OK(t, err)
	defer resp.Body.Close()
	expect.Equal(t, "it is secure and ready", resp.TLS != nil && resp.StatusCode == http.StatusOK, true)
	answered(t, fetch(n.status().Endpoints[1], "/ready", ""), http.StatusOK)
	n.ctl("chat", "Hello")
}
