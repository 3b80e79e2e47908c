package gpu

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/text/encoding/unicode"

	"launcherd/internal/fleet"
)

const table = "\tGPU0\tGPU1\tGPU2\tNIC0\tCPU Affinity\tNUMA Affinity\tGPU NUMA ID\n" +
	"GPU0\t X \tNV4\tSYS\tPIX\t0-7,16-23\t0\t\tN/A\n" +
	"GPU1\tNV4\t X \tNODE\tPXB\t0-7,16-23\t0\t\tN/A\n" +
	"GPU2\tSYS\tNODE\t X \tSYS\t8-15\t1\t\tN/A\n" +
	"NIC0\tPIX\tPXB\tSYS\t X \n\nLegend:\n\n  X    = Self\n"

func read(t *testing.T, text string) (fleet.Inventory, error) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "topo")
	if err := os.WriteFile(path, []byte(text), 0o644); err != nil {
		t.Fatal(err)
	}
	return ReadTopology(path)
}

func wantInventory(t *testing.T, text string, want fleet.Inventory) {
	t.Helper()
	got, err := read(t, text)
	if err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func wantError(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got %v, want an error with %q", err, want)
	}
}

func saved(devices ...fleet.Device) fleet.Inventory {
	return fleet.Inventory{Version: 1, Kind: fleet.GPU, Saved: true, Devices: devices}
}

func edit(pairs ...string) string { return strings.NewReplacer(pairs...).Replace(table) }

func nodes(inv fleet.Inventory) string {
	var all []int
	for _, d := range inv.Devices {
		all = append(all, d.NUMA)
	}
	return fleet.JoinIndexes(all)
}

func TestTableReadsAlikeHoweverItWasSaved(t *testing.T) {
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(edit("\n", "\r\n"))
	if err != nil {
		t.Fatal(err)
	}
	for name, text := range map[string]string{
		"raw":                  table,
		"spaces":               edit("\t", "    "),
		"no-break spaces":      edit("\t", "\u00a0 "),
		"BOM and CRLF":         "\ufeff" + edit("\n", "\r\n"),
		"CR alone":             edit("\n", "\r"),
		"padded with NUL":      edit("\t1\t", "\t1\x00\t"),
		"below other JSON":     "$ cat info\n{\"driver\": 580}\n" + table,
		"UTF-16":               utf16,
		"lower case":           strings.ToLower(table),
		"double spaced":        edit("\n", "\n\n"),
		"prompt and title":     "GPU0 is the display card\nme@box:~$ nvidia-smi topo -m\n" + table + "me@box:~$ ",
		"prompt in braces":     "{prod} $ nvidia-smi topo -m\n" + table,
		"underlined":           edit("\tGPU0", "\t\x1b[4mGPU0", "ID", "ID\x1b[0m"),
		"escape bytes lost":    edit("\tGPU0", "\t[4mGPU0", "ID", "ID[0m"),
		"escape bytes mangled": edit("\tGPU0", "\t\ufffd[4mGPU0", "ID", "ID\ufffd[0m"),
		"Markdown":             edit("\t", " | ", "ID\n", "ID |\n|--|--|\n| "),
		"old driver":           edit("SYS", "SOC", "\tNUMA Affinity\tGPU NUMA ID", "", "\t0\t\tN/A", "", "\t1\t\tN/A", ""),
		"no NUMA nodes named":  edit("\t0\t", "\tN/A\t", "\t1\t", "\tN/A\t"),
		"GPU memory as nodes":  edit("\t0\t\tN/A", "\t0,3-9\t\t2", "\t1\t\tN/A", "\t1,19-25\t\t18"),
	} {
		t.Run(name, func(t *testing.T) {
			wantInventory(t, text, saved(
				fleet.Device{Index: 0, NUMA: 0, Links: map[int]fleet.Link{1: fleet.NVLink(4), 2: fleet.SYS}},
				fleet.Device{Index: 1, NUMA: 0, Links: map[int]fleet.Link{0: fleet.NVLink(4), 2: fleet.NODE}},
				fleet.Device{Index: 2, NUMA: 1, Links: map[int]fleet.Link{0: fleet.SYS, 1: fleet.NODE}},
			))
		})
	}
}

func TestBadFileIsRefusedWithItsCause(t *testing.T) {
	lines := strings.SplitAfter(table, "\n")
	var wide strings.Builder
	for i := range maxDevices + 1 {
		fmt.Fprintf(&wide, "GPU%d ", i)
	}
	for want, text := range map[string]string{
		"holds no table of GPUs":                                        "",
		"line 1: the table is incomplete: there is no header":           strings.Join(lines[1:], ""),
		"line 1: the table is incomplete: its header names 3 GPUs":      strings.Join(lines[:3], ""),
		"line 3: the table is incomplete: expected the row of GPU1":     edit(lines[2], ""),
		"line 4: the table is incomplete: the row of GPU2 has 1 of":     strings.Join(lines[:3], "") + "GPU2 SYS",
		"line 3: the table is incomplete or its lines are wrapped":      edit("\tPIX\t0-7", "\nPIX\t0-7"),
		"line 3: the link between GPU0 and GPU1 is NV2 here, but NV4":   edit("GPU1\tNV4", "GPU1\tNV2"),
		`line 2: between GPU0 and GPU1, "OK" is not a link`:             edit("NV4", "OK"),
		`line 4: the row of GPU2 has "PIX" in its own column`:           edit("NODE\t X ", "NODE\tPIX"),
		"line 5: the row of GPU2 is one too many":                       edit(lines[3], lines[3]+lines[3]),
		"line 10: a second table":                                       table + table,
		"line 1: the header names GPU0 after GPU0":                      edit("\tGPU1", "\tGPU0"),
		"names 65 GPUs, and the limit is 64":                            wide.String(),
		"larger than 4 MiB":                                             strings.Repeat("\n", maxFileBytes+1),
		"line 2: it is not valid JSON":                                  "{\n\"devices\": [{},]}",
		`line 3: "version" has a JSON number 1.0 where a whole number`:  "$ cat node.json\n{\n" + `"version": 1.0, "devices": [{}]}`,
		`a link is text in quotes`:                                      `{"devices": [{"links": {"1": 4}}, {}]}`,
		`line 2: "memory_bytes" has a JSON string where a whole number`: "{\n" + `"devices": [{"memory_bytes": "80GB"}]}`,
		"it has version 2":                                              `{"version": 2, "devices": {}}`,
		"lists no devices":                                              `{}`,
		`its kind is "npu"`:                                             `{"kind": "npu"}`,
		"yet it lists devices":                                          `{"kind": "cpu", "devices": [{}]}`,
		"lists 65 devices":                                              `{"devices": [{}` + strings.Repeat(",{}", maxDevices) + `]}`,
		"two devices have the index 1":                                  `{"devices": [{"index": 1}, {}]}`,
		"has the index -1":                                              `{"devices": [{"index": -1}]}`,
		"free_bytes 2 and memory_bytes 1":                               `{"devices": [{"memory_bytes": 1, "free_bytes": 2}]}`,
		"the NUMA node -2":                                              `{"devices": [{"numa": -2}]}`,
		"a link to 5":                                                   `{"devices": [{"links": {"5": "NV4"}}]}`,
		`"fast" is not a link`:                                          `{"devices": [{"links": {"1": "fast"}}, {}]}`,
		"between GPUs 0 and 1 is NV4 at one end and SYS at the other":   `{"devices": [{"links": {"1": "NV4"}}, {"links": {"0": "SYS"}}]}`,
	} {
		_, err := read(t, text)
		wantError(t, err, want)
	}
}

func TestPublishedTablesAreRead(t *testing.T) {
	const dir = "../../shared/hardware/topologies"
	if _, err := os.Stat(dir); err != nil {
		t.Skip("the published tables are not beside the repository")
	}
	const halves = "0,0,0,0,1,1,1,1"
	for name, want := range map[string]string{ // the NUMA nodes, then GPU 0's links
		"a100-4x-numa-range":         "0,0,0,0 map[1:NV4 2:NV4 3:NV4]",
		"a100-4x-one-bridge":         "0,0,1,1 map[1:NV12 2:SYS 3:SYS]",
		"a100-8x-nvswitch":           halves + " map[1:NV12 2:NV12 3:NV12 4:NV12 5:NV12 6:NV12 7:NV12]",
		"dgx-8x-glued-cells":         halves + " map[1:NV18 2:NV18 3:NV18 4:NV18 5:NV18 6:NV18 7:NV18]",
		"dgx1-8x-cube-mesh":          halves + " map[1:NV1 2:NV1 3:NV2 4:NV2 5:SYS 6:SYS 7:SYS]",
		"h100-4x-direct-mesh":        "3,1,7,5 map[1:NV6 2:NV6 3:NV6]",
		"h100-8x-nvswitch":           halves + " map[1:NV18 2:NV18 3:NV18 4:NV18 5:NV18 6:NV18 7:NV18]",
		"h100nvl-3x":                 "0,0,1 map[1:NV12 2:SYS]",
		"l40s-4x-dual-socket":        "0,0,1,1 map[1:NODE 2:SYS 3:SYS]",
		"nv12-2x-blank-affinity":     "-1,-1 map[1:NV12]",
		"rtx3090-4x-crossed-bridges": "0,0,0,0 map[1:PHB 2:NV4 3:NODE]",
		"rtx4090-6x-markdown":        "0,0,0,0,0,0 map[1:PHB 2:SYS 3:SYS 4:SYS 5:SYS]",
		"rtx4090-8x-all-sys":         halves + " map[1:SYS 2:SYS 3:SYS 4:SYS 5:SYS 6:SYS 7:SYS]",
		"rtxpro6000-8x-ansi":         halves + " map[1:PIX 2:NODE 3:NODE 4:SYS 5:SYS 6:SYS 7:SYS]",
		"single-gpu":                 "0 map[]",
	} {
		inv, err := ReadTopology(filepath.Join(dir, name+".txt"))
		if err != nil {
			t.Error(err)
		} else if got := fmt.Sprint(nodes(inv), " ", inv.Devices[0].Links); got != want {
			t.Errorf("%s: got %s, want %s", name, got, want)
		}
	}
	for _, name := range []string{"gb200-4x", "b200-8x-degraded", "rtx2080ti-10x"} {
		_, err := ReadTopology(filepath.Join(dir, name+"-incomplete.txt"))
		wantError(t, err, "line 1: the table is incomplete")
	}
}

func TestSavedInventoryKeepsAllButWhatShouldEnd(t *testing.T) {
	inv, err := ReadTopology("testdata/h100-8x.json")
	if err != nil {
		t.Fatal(err)
	}
	inv.Devices[1].Free, inv.Devices[1].Processes = 0, []fleet.Process{{PID: 7, Name: "train"}}
	inv.Devices[2].Hold = fleet.Hold{Reason: "lent out"}
	inv.Devices[3].Hold = fleet.Hold{Reason: "waiting", Passing: true}
	inv.Devices[4].Hold, inv.Devices[4].Health = fleet.Hold{Reason: "quarantined", Kind: fleet.Quarantine}, fleet.Health{RemapFailed: true}
	inv.Devices[5].Readings = &fleet.Readings{Celsius: new(60.0)}
	text, err := json.Marshal(inv)
	if err != nil {
		t.Fatal(err)
	}
	inv.Devices[5].Readings = nil
	inv.Devices[3].Hold, inv.Devices[4].Hold, inv.Devices[4].Health = fleet.Hold{}, fleet.Hold{}, fleet.Health{}
	wantInventory(t, string(text), inv)
}

func TestJSONWrittenByHandMayLeaveThingsOut(t *testing.T) {
	wantInventory(t, "\ufeff\r\n"+`{"stale": true, "devices": [{"memory_bytes": 9, "links": {"1": "nv4"}}, {"numa": 0, "workers": ["a/0"]}]}`, saved(
		fleet.Device{Index: 0, Memory: 9, Free: 9, NUMA: fleet.UnknownNUMA, Links: map[int]fleet.Link{1: fleet.NVLink(4)}},
		fleet.Device{Index: 1, NUMA: 0, Links: map[int]fleet.Link{0: fleet.NVLink(4)}},
	))
	wantInventory(t, `{"kind": "cpu"}`, fleet.Inventory{Version: 1, Kind: fleet.CPU, Saved: true, Devices: []fleet.Device{}})
}

func TestJSONReadsAlikeHoweverItWasPasted(t *testing.T) {
	const object = "{\n" + `"kind": "gpu", "devices": [{"links": {"1": "SYS"}}, {}]` + "\n}\n"
	for _, text := range []string{
		"```json\n" + object + "```\n",
		"// node 7\n" + object,
		"me@box:~$ launcherctl devices --json\r\n" + object + "me@box:~$ ",
		strings.NewReplacer(`"gpu"`, `" GPU"`, "SYS", "sys ").Replace(object),
	} {
		wantInventory(t, text, saved(
			fleet.Device{Index: 0, NUMA: fleet.UnknownNUMA, Links: map[int]fleet.Link{1: fleet.SYS}},
			fleet.Device{Index: 1, NUMA: fleet.UnknownNUMA, Links: map[int]fleet.Link{0: fleet.SYS}},
		))
	}
}

// FuzzTopology checks that whatever is accepted is sound, and can be saved and read again.
func FuzzTopology(f *testing.F) {
	f.Add(table)
	f.Add(`{"devices": [{"index": 3, "memory_bytes": 9, "links": {"1": "NV4"}}, {"numa": 0}]}`)
	f.Fuzz(func(t *testing.T, text string) {
		inv, err := parseTopology(strings.NewReader(text))
		if err != nil {
			return
		}
		encoded, err := json.Marshal(inv)
		if err != nil {
			t.Fatal(err)
		}
		again, err := parseSaved(encoded)
		if err != nil || nodes(again) != nodes(inv) {
			t.Errorf("%s reads back as %+v, %v", encoded, again, err)
		}
	})
}
