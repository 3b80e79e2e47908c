package doctor

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"launcherd/internal/events"
	"launcherd/internal/fleet"
)

// tree makes files under a new folder, in whose texts $ROOT stands for it. A text that begins "-> " makes a link.
func tree(t *testing.T, files map[string]string) string {
	t.Helper()
	root := t.TempDir()
	for name, text := range files {
		path := filepath.Join(root, name)
		err := os.MkdirAll(filepath.Dir(path), 0o755)
		if target, isLink := strings.CutPrefix(text, "-> "); err == nil && isLink {
			err = os.Symlink(target, path)
		} else if err == nil {
			err = os.WriteFile(path, []byte(strings.ReplaceAll(text, "$ROOT", root)), 0o755)
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	return root
}

func TestTheBusTellsCardsFromSwitchesAndFromWhatIsNotOurs(t *testing.T) {
	files := map[string]string{"usr/lib64/libnvidia-ml.so.580.95.05": "", "usr/lib64/libnvidia-ml.so.1": "-> libnvidia-ml.so.580.95.05"}
	for address, function := range map[string][3]string{
		"0000:18:00.0": {"0x10de", "0x030200", "nvidia"},
		"0000:19:00.0": {"0x10de", "0x030000", "nvidia"},
		"0000:19:00.1": {"0x10de", "0x040300", "snd_hda_intel"},
		"0000:1a:00.0": {"0x10de", "0x030200", "vfio-pci"},
		"0000:05:00.0": {"0x10de", "0x068000", "nvidia-nvswitch"},
		"0000:02:00.0": {"0x1a03", "0x030000", "ast"},
	} {
		dir := "bus/pci/devices/" + address
		files[dir+"/vendor"], files[dir+"/class"], files[dir+"/driver"] = function[0]+"\n", function[1]+"\n", "-> ../../drivers/"+function[2]
	}
	root := tree(t, files)
	var hw hardware
	if hw.scanBus(root); hw.cards != 2 || hw.switches != 1 || libraryVersion(root) != "580.95.05" {
		t.Errorf("%d cards, %d switches, library %q", hw.cards, hw.switches, libraryVersion(root))
	}
}

func TestSlurmsHooksAreFoundHoweverTheyAreCalled(t *testing.T) {
	t.Setenv("SLURM_CONF", "")
	const leases = "Prolog=/bin/true\nProlog=prolog.d/*\nEpilog=epilog\nPrologFlags=Contain\nBatchStartTimeout=150\n"
	judge := func(conf, settings string) []Finding {
		h := readHooks(tree(t, map[string]string{
			"run/slurm/conf/slurm.conf":     conf,
			"run/slurm/conf/prolog.d/50-ld": "#!/bin/sh\nexec /usr/lib/launcherd/slurm/prolog",
			"run/slurm/conf/epilog":         "#!/bin/sh\nlauncherctl --config /x slurm epilog",
			"run/slurm/conf/check":          "#!/bin/sh\n/usr/lib/launcherd/slurm/healthcheck",
			"run/slurm/conf/disused":        "#!/bin/sh\n# /usr/lib/launcherd/slurm/prolog",
			"etc/default/launcherd-slurm":   "PATH=$ROOT/bin:$PATH\n" + settings,
			"bin/slurmd":                    "", "bin/scontrol": "", "bin/sinfo": "", "bin/squeue": "",
		}))
		for i := range h.programs {
			h.programs[i].rootOwned = true // whoever runs the test
		}
		return h.judge(true)
	}
	expect(t, judge(leases, ""), OK, "calls prolog, epilog")
	expect(t, judge("Prolog=disused", ""), Warning, "does not call launcherd's prolog")
	expect(t, judge(strings.Replace(leases, "Epilog=", "#", 1), ""), Failure, "Epilog=/usr/lib/launcherd/slurm/epilog")
	expect(t, judge(leases+"PrologFlags=Serial", ""), Warning, "PrologFlags=Serial,Alloc")
	expect(t, judge(leases, "LAUNCHERD_PROLOG_TIMEOUT=2m"), Warning, "BatchStartTimeout=210")
	expect(t, judge(leases+"PrologEpilogTimeout=60", ""), Warning, "PrologEpilogTimeout=150")
	expect(t, judge(leases+"PrologEpilogTimeout=60\nPrologTimeout=200", ""), OK)
	expect(t, judge(leases+"HealthCheckProgram=check", ""), Warning, "HealthCheckInterval=60")
	expect(t, judge(leases+"PrivateData=usage,jobs", ""), Warning, "PrivateData")
	expect(t, judge("Include absent.conf", ""), Unchecked)
	expect(t, readHooks(tree(t, map[string]string{"proc/7/comm": "sshd\n"})).judge(true), OK, "no hook is needed")
	expect(t, readHooks(tree(t, map[string]string{"proc/7/comm": "slurmd\n"})).judge(true), Unchecked, "SLURM_CONF=")

	ours := program{key: "TaskProlog", path: "/hook", ours: true, mode: 0o700, rootOwned: true}
	expect(t, hooks{programs: []program{ours}}.judgePrograms(), Failure, "chmod a+rx")
	ours.mode = 0o775
	expect(t, hooks{programs: []program{ours}}.judgePrograms(), Warning, "chmod go-w")
	ours.err = os.ErrNotExist
	expect(t, hooks{programs: []program{ours}}.judgePrograms(), Failure, "does not exist")
}

func TestAStartThatWasEverReadyHasNotFailed(t *testing.T) {
	event := func(kind string, attempt int) events.Entry {
		return events.Entry{Event: fleet.Event{Kind: kind, Worker: "org/m/1", Attempt: attempt}}
	}
	got := failedStarts([]events.Entry{event("ready", 1), event("failed", 1), event("failed", 2), event("failed", 2), event("crashed", 3)})
	if diff := cmp.Diff([]fleet.Attempt{{Worker: fleet.WorkerID{Model: "org/m", Replica: 1}, Number: 2}}, got); diff != "" {
		t.Error(diff)
	}
}

func TestACommandLineKeepsOnlyNamesNumbersAndPlainValues(t *testing.T) {
	for line, want := range map[string]string{
		"-tp 2 --max_model_len=32k --kv-cache-dtype fp8 --enforce-eager": "-tp 2 --max_model_len=32k --kv-cache-dtype fp8 --enforce-eager",
		"--api-key 123456 second --ssl-key-password=42":                  "--api-key [hidden] [hidden] --ssl-key-password=[hidden]",
		"--config.secret --looks-like-a-flag -e A=b 12345":               "--config.secret [hidden] -e [hidden] [hidden]",
	} {
		r := redactor{values: map[string]bool{}}
		if got := strings.Join(r.args(strings.Fields(line)), " "); got != want {
			t.Errorf("%s: got %s", line, got)
		}
	}
}

func FuzzAValueThatIsLeftOutIsNotInALog(f *testing.F) {
	f.Add("before ", "pass/word@x", " after")
	f.Add("https://u:", "p@ss?word", "@host")
	f.Fuzz(func(t *testing.T, before, secret, after string) {
		secret = "<" + strings.TrimSpace(secret) + "secret>"
		r := redactor{values: map[string]bool{}}
		r.hide(secret)
		if log := r.log([]byte(before + secret + after)); strings.Contains(log, secret) && !strings.Contains(secret, fleet.Hidden) {
			t.Errorf("%q is in %q", secret, log)
		}
	})
}
