package statuspage

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"launcherd/internal/api"
	"launcherd/internal/change"
	"launcherd/internal/events"
	"launcherd/internal/fleet"
	"launcherd/internal/trend"
)

// busyNode has SECRET wherever a log, a key or the configuration can be quoted, and "other" wherever that model can be named.
func busyNode() facts {
	f := facts{
		status: api.Status{
			Configuration: change.Standing{Path: "/SECRET", Notice: "The files are not in force.", Cause: "keys.SECRET.file"},
			Keys:          []fleet.KeyUsage{{Name: "SECRET"}},
			Plugins:       []fleet.PluginState{{Name: "sticky", Error: "it said SECRET"}},
			Models: []api.Model{
				{Name: "mine", Warnings: []string{"it leaves room for other"}, Workers: []api.Worker{
					{ID: "mine/0", State: fleet.Failed, Devices: []int{0}, Error: "the model is gated", ErrorLine: "SECRET"},
					{ID: "mine/1", State: fleet.Waiting, Blocked: true, Detail: "GPU 1 is used by other"},
					{ID: "mine/2", State: fleet.Waiting, Detail: "waiting for other/0 to stop"},
					{ID: "mine/3", State: fleet.Starting, Detail: "loading weights 40%"},
				}},
				{Name: "other", Workers: []api.Worker{{ID: "other/0", Devices: []int{0, 1}}}},
			},
		},
		points: map[string][]trend.Point{"mine": {{Window: 111}}, "other": {{Window: 222}}},
	}
	f.hardware.Inventory = fleet.Inventory{Kind: fleet.GPU, Devices: []fleet.Device{
		{
			Memory: 1000, Free: 667, Readings: &fleet.Readings{Watts: new(444.0)}, Links: map[int]fleet.Link{1: fleet.NVLink(12)}, Processes: []fleet.Process{{Name: "SECRET"}},
			Hold: fleet.Hold{Kind: fleet.Cordon, Reason: "cordoned (for other)"},
		},
		{Index: 1, Name: "the other card", Links: map[int]fleet.Link{0: fleet.NVLink(12)}},
	}}
	add := func(e fleet.Event) { f.events = append(f.events, events.Entry{Event: e}) }
	add(fleet.Event{Kind: "crashed", Model: "mine", Message: "mine/0 crashed: out of memory", Line: "SECRET", Requests: []fleet.Request{{ID: "SECRET", Tenant: "SECRET"}}})
	add(fleet.Event{Kind: "crashed", Model: "other", Message: "other/0 crashed"})
	add(fleet.Event{Kind: "unloading", Model: "mine", Message: "mine unloads, since other needs its GPUs"})
	add(fleet.Event{Kind: "cordon", Message: "GPU 0 is cordoned (for other)"})
	for _, kind := range []string{"refused", "undone", "configuration", "reload-failed", "plugin-failed", "plugin-fallback", "yet-to-be-invented"} {
		add(fleet.Event{Kind: kind, Message: "SECRET", Trouble: true})
	}
	for _, kind := range []string{"tuned", "policy", "yet-to-be-invented"} {
		add(fleet.Event{Kind: kind, Model: "mine", Message: "SECRET"})
	}
	return f
}

func TestEachViewerSeesOnlyWhatItMay(t *testing.T) {
	always := []string{"the model is gated", "loading weights 40%", "mine/0 crashed: out of memory", `"window":111`, `"hold":"cordon"`, "yet-to-be-invented"}
	wholeNode := []string{"other", `"window":222`, `"used":333`, `"watts":444`, "NV12", "not in force", "sticky", "did not pass its checks"}
	for name, c := range map[string]struct {
		viewer
		has, lacks []string
	}{
		"any model": {viewer{}, append(wholeNode, always...), nil},
		"one model": {viewer{[]string{"mine"}}, append(always, `"mine unloads"`, "it lacks devices"), wholeNode},
		"no model":  {viewer{[]string{}}, nil, append(wholeNode, always...)},
	} {
		text, err := json.Marshal(c.see(busyNode()))
		if err != nil {
			t.Fatal(err)
		}
		for _, part := range c.has {
			if !strings.Contains(string(text), part) {
				t.Errorf("%s: no %q in %s", name, part, text)
			}
		}
		for _, part := range append(c.lacks, "SECRET") {
			if strings.Contains(string(text), part) {
				t.Errorf("%s: %q is in %s", name, part, text)
			}
		}
	}
}

func TestABusyModelDoesNotCrowdOutAnothersEvents(t *testing.T) {
	entries := []events.Entry{{Event: fleet.Event{Kind: "ready", Model: "mine"}}}
	for i := range 200 {
		entries = append(entries, events.Entry{Event: fleet.Event{Kind: "ready", Model: "other", Message: fmt.Sprint(i)}})
	}
	all, mine := viewer{}.events(entries), viewer{[]string{"mine"}}.events(entries)
	if len(all) != eventsShown || all[0].Text != "199" || len(mine) != 1 {
		t.Errorf("%d events that begin with %+v, and %d for the limited viewer", len(all), all[0], len(mine))
	}
}

func TestDevicesAreGroupedByTheirBestLinks(t *testing.T) {
	for matrix, want := range map[string][]string{
		"- NV18 NV18|NV18 - NV18|NV18 NV18 -":                             {"[0 1 2] [NV18]"},
		"- SYS NV12 SYS|SYS - SYS NV12|NV12 SYS - SYS|SYS NV12 SYS -":     {"[0 2] [NV12]", "[1 3] [NV12]"},
		"- SYS NV1|SYS - NV2|NV1 NV2 -":                                   {"[0 1 2] [NV2 NV1 SYS]"},
		"- PIX NODE NODE|PIX - NODE NODE|NODE NODE - NV4|NODE NODE NV4 -": {"[0 1] [PIX]", "[2 3] [NV4]"},
		"- NODE SYS SYS|NODE - SYS SYS|SYS SYS - SYS|SYS SYS SYS -":       {"[0 1] [NODE]", "[2 3] [SYS]"},
		"- - - -|- - - -|- - - -|- - - -":                                 {"[0 1 2 3] []"},
	} {
		var h fleet.Hardware
		for i, row := range strings.Split(matrix, "|") {
			d := fleet.Device{Index: i, Links: map[int]fleet.Link{}}
			for peer, cell := range strings.Fields(row) {
				var link fleet.Link
				if link.UnmarshalText([]byte(cell)) == nil {
					d.Links[peer] = link
				}
			}
			h.Devices = append(h.Devices, d)
		}
		var got []string
		for _, g := range (viewer{}).hardware(h, nil).Groups {
			var indexes []int
			for _, d := range g.Devices {
				indexes = append(indexes, d.Index)
			}
			got = append(got, fmt.Sprint(indexes, g.Links))
		}
		if diff := cmp.Diff(want, got); diff != "" {
			t.Errorf("%s (-want +got):\n%s", matrix, diff)
		}
	}
}

func TestOnlyThePagesOwnFilesAreServed(t *testing.T) {
	for name, kind := range map[string]string{"": "text/html", "main.js": "javascript", "style.css": "text/css", "icon.svg": "image/svg", "../page.go": "", ".": "", "absent.js": ""} {
		w := httptest.NewRecorder()
		served := new(Page).ServeFile(w, httptest.NewRequest(http.MethodGet, "/", nil), name)
		if served != (kind != "") || served && (!strings.Contains(w.Header().Get("Content-Type"), kind) || w.Header().Get("Content-Security-Policy") != policy) {
			t.Errorf("%q: served is %v, with %v", name, served, w.Header())
		}
	}
}
