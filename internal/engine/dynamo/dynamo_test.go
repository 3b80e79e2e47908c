package dynamo

import (
	"bufio"
	"bytes"
	"encoding/json"
	"net"
	"net/http"
	"os"
	"strings"
	"testing"

	"launcherd/internal/expect"
	"launcherd/internal/fleet"
)

func captured(t testing.TB, name string) []byte {
	t.Helper()
	text, err := os.ReadFile("testdata/" + name)
	if err != nil {
		t.Fatal(err)
	}
	return text
}

func TestAWorkersPageTellsItsQueueItsOwnCountAndItsID(t *testing.T) {
	page := captured(t, "vllm-metrics-loaded.prom")
	s, ok := ParseMetrics(page)
	expect.Equal(t, "the sample", []any{ok, s.Running, s.Waiting, s.Open, s.ReplyBytes > 0}, []any{true, 2, 4, 6, true})
	expect.Equal(t, "the id, which is above 2^63", readOwn(page).instance, "13020403502406444547")

	page = captured(t, "vllm-metrics-starting.prom")
	_, ok = ParseMetrics(page)
	expect.Equal(t, "a page from before the engine has loaded", []any{ok, readOwn(page).instance}, []any{false, ""})
}

func FuzzParseMetrics(f *testing.F) {
	f.Add([]byte(metricOpen + `{dynamo_endpoint="generate",worker_id="ff"} 1e99` + "\n" + metricReplyBytes + `{dynamo_endpoint="generate"} NaN`))
	f.Fuzz(func(t *testing.T, page []byte) {
		s, _ := ParseMetrics(page)
		if again, _ := ParseMetrics(page); s.Open < 0 || s != again {
			t.Errorf("%+v is negative, or would pass for progress", s)
		}
	})
}

func TestTheRosterTellsWhoServesAndFromWhere(t *testing.T) {
	const there, here = "7432244147778473771", "7432244147778473822"
	for ready, want := range map[string]map[string]fleet.Member{
		"frontend-model-ready":                 {here: {Serves: true}, there: {Serves: true, Remote: true}},
		"frontend-model-ready-prefill-missing": {here: {Unpaired: true}, there: {Unpaired: true, Remote: true}},
		"chat-no-worker-ever":                  {}, // the workers are another model's
	} {
		var l listing
		for _, name := range []string{"frontend-health-two-nodes", ready} {
			reply, err := http.ReadResponse(bufio.NewReader(bytes.NewReader(captured(t, name+".http"))), nil)
			if err != nil {
				t.Fatal(err)
			}
			_ = json.NewDecoder(reply.Body).Decode(&l) // one is empty
			reply.Body.Close()
		}
		expect.Equal(t, ready, l.members([]net.Addr{&net.IPNet{IP: net.ParseIP("192.0.2.1")}}), want)
	}
}

func TestAnEnvironmentIsHeldToWhatDynamoRequires(t *testing.T) {
	for want, change := range map[string]func(*versions){
		"":                                   func(v *versions) { v.VLLM = "0.31.0+cu129" },
		"no ai-dynamo":                       func(v *versions) { v.Dynamo = "" },
		"needs 1.6 or later":                 func(v *versions) { v.Dynamo, v.Core = "0.9.1", "0.9.1" },
		"without ai-dynamo-runtime 1.6.1":    func(v *versions) { v.Core = "1.6.0" },
		"no vLLM":                            func(v *versions) { v.VLLM = "" },
		"no nixl":                            func(v *versions) { v.NIXL = "" },
		"for vLLM 0.31.0, and it has 0.33.0": func(v *versions) { v.VLLM = "0.33.0" },
	} {
		v := versions{"1.6.1", "1.6.1", "0.31.0", "1.4.1", []string{"vllm-omni==9", "vllm[flashinfer,otel,runai]==0.31.0; extra == 'vllm'"}}
		change(&v)
		if got := v.fault(true); !strings.Contains(got, want) || want == "" && got != "" {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestWorkersShareANamespaceOnlyIfTheyDescribeTheModelAlike(t *testing.T) {
	model := func(change func(*fleet.Model)) []fleet.Model {
		m := fleet.Model{Name: "org/m.1", Source: "org/m", Dynamo: &fleet.Dynamo{Prefill: &fleet.Prefill{Tensor: 4, Args: []string{"--seed", "1"}}}}
		change(&m)
		return m.Parts()
	}
	usual := model(func(*fleet.Model) {})
	expect.Equal(t, "the prefill workers'", Namespace(usual[1]), Namespace(usual[0]))
	expect.Equal(t, "the frontend serves it", strings.HasPrefix(Namespace(usual[0]), prefix(usual[2])), true)
	expect.Equal(t, "another node's", Namespace(model(func(m *fleet.Model) {
		m.Replicas, m.Devices, m.Dir, m.Dynamo.Address, m.Env = 3, []int{1}, "/srv", "192.0.2.2", fleet.Env{"HF_HOME": {Text: "/data"}}
	})[0]), Namespace(usual[0]))
	for what, change := range map[string]func(*fleet.Model){
		"name":     func(m *fleet.Model) { m.Name = "org/m_1" },
		"flag":     func(m *fleet.Model) { m.Args = []string{"--block-size", "32"} },
		"variable": func(m *fleet.Model) { m.Env = fleet.Env{"DYN_TOOL_CALL_PARSER": {Text: "hermes"}} },
	} {
		expect.Equal(t, "the same with another "+what, Namespace(model(change)[0]) == Namespace(usual[0]), false)
	}
}

func TestAnEndIsExplainedByWhatWentWrong(t *testing.T) {
	const chatter = "2026-01-01T09:51:50.757769Z  INFO dynamo_runtime::runtime: Runtime shutdown initiated\n"
	for log, want := range map[string]string{
		"2026-01-01T09:51:50.811202Z ERROR dynamo_runtime::transports::etcd::lease: Unable to maintain lease. Check etcd server status": "it lost its lease in etcd",

		"__main__.py: error: unrecognized arguments: --rooter": "Dynamo's frontend has no flag --rooter: correct it in `frontend_args`",
		"something new": "Dynamo's frontend exited with status 2",
	} {
		d := Diagnose(fleet.Frontend, []byte(log+"\n"+chatter), fleet.Exit{Code: 2})
		if !strings.HasPrefix(d.Reason, want) || d.Line == "" || !strings.HasSuffix(log, d.Line) {
			t.Errorf("got %+v, want %q", d, want)
		}
	}
}
