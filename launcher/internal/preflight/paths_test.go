package preflight

import (
	"os"
	"os/exec"
	"runtime"
	"strings"
	"testing"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"launcherd/internal/expect"
	"launcherd/internal/modelinfo/cachetest"
)

// heedPermissions takes root's powers from the test's thread, which ends with the test.
func heedPermissions(t *testing.T) {
	runtime.LockOSThread()
	var none [2]unix.CapUserData
	expect.OK(t, unix.Capset(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &none[0]))
}

func TestAnUnusablePathIsNamedAndItsMendWorks(t *testing.T) {
	for _, c := range []struct{ closed, what string }{
		{"bin/vllm", "run the runtime's program"},
		{"bin/python3", "run the runtime's interpreter"},
		{"data", "read the model"},
		{"data/it's a model/model.safetensors", "read the model"},
		{"chat.jinja", "read the path given to --chat-template"},
		{"lora", "read the path given to --lora-modules"},
		{"hub", "the hub's cache"},
		{".cache/vllm", "write to the compile cache"},
	} {
		t.Run(c.closed, func(t *testing.T) {
			heedPermissions(t)
			b := newBench(t)
			b.python("true")
			for _, name := range []string{"data/it's a model/model.safetensors", "chat.jinja", "lora/adapter_config.json", ".cache/vllm/x"} {
				b.write(name, "")
			}
			cachetest.Add(t, b.path("hub"), "org/draft", cachetest.Commit("a"))
			b.m.Source, b.m.Speculative = b.path("data/it's a model"), `{"model": "org/draft"}`
			b.m.Args = []string{"--chat-template", "chat.jinja", "--lora-modules", "sql=./lora"}
			expect.OK(t, os.Chmod(b.path(c.closed), 0))
			defer func() { expect.OK(t, os.Chmod(b.path(c.closed), 0o755)) }()

			_, mend, _ := strings.Cut(b.fails(c.what), "To mend it:")
			if out, err := exec.Command("/bin/sh", "-ec", mend).CombinedOutput(); err != nil {
				t.Fatalf("%s: %v\n%s", mend, err, out)
			}
			b.passes()
		})
	}
}

func TestEveryMissingPathIsNamedAtOnce(t *testing.T) {
	b := newBench(t)
	b.write("bin/vllm", "#!/gone/bin/python\n")
	b.m.Source = "/unmounted/models/m"
	b.m.Args = []string{"--tool-parser-plugin", "./parser.py", "--chat-template", "/{{ x }}", "--generation-config", "vllm"}
	if seen := b.fails("/gone does not exist", "/unmounted does not exist", "parser.py does not exist"); strings.Count(seen, "\n") != 3 {
		t.Errorf("want three complaints:\n%s", seen)
	}
}

func TestAScriptWithWindowsLineEndsIsExplained(t *testing.T) {
	b := newBench(t)
	b.write("bin/vllm", "#!/bin/sh\r\nexec vllm\r\n")
	b.fails("Windows line ends")
}

func TestAFullCacheMayBeReadOnly(t *testing.T) {
	heedPermissions(t)
	b := newBench(t)
	cachetest.Add(t, b.path("hub"), "org/m", cachetest.Commit("a"))
	expect.OK(t, exec.Command("chmod", "-R", "a-w", b.path("hub")).Run())
	defer func() { expect.OK(t, exec.Command("chmod", "-R", "u+w", b.path("hub")).Run()) }()
	b.passes()
	b.m.Source = "org/other"
	b.fails("write to the hub's cache")
}

func TestTheSandboxIsMendedByADropInAndADiskIsNot(t *testing.T) {
	cache := need{"the hub's cache", "/usr/local/my 100%", writing, "move it"}
	o := obstacle{at: cache.path, cause: unix.EROFS}
	readOnly := map[string]string{"ro": ""}
	s := scene{user: "launcherd", unit: "launcherd.service", exists: true, mount: procfs.MountInfo{MountPoint: "/usr", Options: readOnly}}
	expect.Contains(t, cache.explain(o, s).Error(), "sandbox", `'ReadWritePaths="-/usr/local/my 100%%"'`, "launcherd.service.d/paths.conf", "setfacl -R -m u:launcherd:rwX")
	s.mount.SuperOptions = readOnly
	expect.Contains(t, cache.explain(o, s).Error(), "/usr is mounted read-only; move it")
}
