package gateway_test

import (
	"strings"
	"testing"

	"launcherd/internal/fleet"
)

func (r *rig) serveStages(w *worker) {
	r.add(fleet.Model{Name: "m", Source: "org/m", Aliases: []string{"m:8b"}, Flags: fleet.Flags{LoRAs: []string{"sql"}}, Stages: []fleet.Stage{
		{Name: "soft", Defaults: []byte(`{"temperature":0.2,"kwargs":{"think":false,"deep":{"a":1}}}`)},
		{Name: "hard", Defaults: []byte(`{"language":"en"}`), Forced: []byte(`{"temperature":0}`)},
	}}, routesTo(w))
}

func TestStageSetsItsFieldsAndLeavesEveryOtherByte(t *testing.T) {
	r := onSockets(t)
	w := r.worker(ok)
	r.serveStages(w)
	for body, want := range map[string]string{
		`{ "model": "m:soft", "seed": 1.0e0 }`:                             `{"temperature":0.2,"kwargs":{"think":false,"deep":{"a":1}}, "model": "m", "seed": 1.0e0 }`,
		`{"model":"m:soft","temperature":1,"kwargs":7}`:                    `{"model":"m","temperature":1,"kwargs":7}`,
		`{"model":"m:soft","temperature":null,"kwargs":{ }}`:               `{"model":"m","temperature":0.2,"kwargs":{"think":false,"deep":{"a":1} }}`,
		`{"model":"m:soft","kwargs":{"think":true, "deep":{"b":2}}}`:       `{"temperature":0.2,"model":"m","kwargs":{"think":true, "deep":{"a":1,"b":2}}}`,
		`{"model":"m:8b:hard","language":"fr","temperature" : 1}`:          `{"model":"m","language":"fr","temperature" : 0}`,
		`{"model":"sql:hard","temperature":0,"temp\u0065rature":2}`:        `{"language":"en","model":"sql","temperature":0,"temp\u0065rature":0}`,
		`{"model":"org/m:hard","language":"fr","language":null,"a":[NaN]}`: `{"temperature":0,"model":"m","language":"fr","language":"en","a":[NaN]}`,
		`{"model":"m:8b"}`: `{"model":"m"}`,
	} {
		r.post(chatPath, body).is(t, 200)
		equal(t, "body", w.last(t).body, want)
	}
}

func TestStageSetsAnUploadsFieldsOrSaysWhyNot(t *testing.T) {
	r := onSockets(t)
	w := r.worker(ok)
	r.serveStages(w)
	const path = "/v1/audio/transcriptions"
	r.post(path, formField("temperature", "1")+upload("m:hard", "RIFF"), "Content-Type", uploadType).is(t, 200)
	want := formField("temperature", "0") + strings.Replace(upload("m", "RIFF"), "--x y--", formField("language", "en")+"--x y--", 1)
	equal(t, "body", w.last(t).body, want)
	r.post(path, upload("m:soft", "RIFF"), "Content-Type", uploadType).refuses(t, 400, `"kwargs" to a table`)
}

func TestStagesAreListedAndAnUnknownOneIsToldOfThem(t *testing.T) {
	r := onSockets(t)
	r.serveStages(r.worker(ok))
	r.add(fleet.Model{Name: "bare"}, routesTo(r.worker(ok)))
	equal(t, "ids", r.get("/v1/models").json("data.#.id"),
		`["m","bare","m:8b","sql","m:soft","m:hard","m:8b:soft","m:8b:hard","sql:soft","sql:hard"]`)
	equal(t, "id", r.get("/v1/models/m:soft").is(t, 200).json("id"), "m:soft")
	r.post(chatPath, `{"model":"m:sotf"}`).refuses(t, 404, `no stage "sotf"; choose one of: soft, hard`)
	r.post(chatPath, `{"model":"bare:soft"}`).refuses(t, 404, "it has none")
	r.post(chatPath, `{"model":"m:soft:hard"}`).refuses(t, 404, "there is no model")
}

func TestStageIsCountedByItselfAndUnderItsModel(t *testing.T) {
	r := onSockets(t)
	r.serveStages(r.worker(replays(captured(t, "chat-stream-usage"), 1<<20)))
	for _, name := range []string{"m:soft", "sql:soft", "m"} {
		r.post(chatPath, `{"model":"`+name+`"}`).is(t, 200)
	}
	r.reaches(`requests_total{code="200",model="m",route="/v1/chat/completions"}`, 3)
	r.reaches(`stage_requests_total{code="200",model="m",stage="soft"}`, 2)
	r.reaches(`stage_tokens_total{kind="prompt",model="m",stage="soft"}`, 66)
	r.reaches(`stage_tokens_total{kind="completion",model="m",stage="soft"}`, 32)
	r.reaches(`stage_time_to_first_token_seconds_count{model="m",stage="soft"}`, 2)
	r.reaches(`stage_time_to_first_token_seconds_count{model="m",stage="hard"}`, 0)
}

func TestStagesFieldsCountAsTheCallersOwn(t *testing.T) {
	r := onSockets(t)
	r.add(fleet.Model{Name: "m", Stages: []fleet.Stage{{Name: "s", Forced: []byte(`{"n":4,"priority":-1}`)}}}, routesTo(r.worker(ok)))
	p := r.steerBy(new(router))
	r.withKeys(fleet.Key{Name: "plain"})
	r.post(chatPath, `{"model":"m:s"}`, as("plain")...).is(t, 200)
	equal(t, "cost", p.last().Request.Cost, 4)
	equal(t, "priority", p.last().Request.Priority, 0)
}
