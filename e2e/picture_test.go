//go:build real

package e2e

import (
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/chromedp/chromedp"

	"launcherd/internal/expect"
	"launcherd/internal/nvmlprobe/nvmltest"
)

// TestPicture takes the README's picture, for `make picture`: a simulated node through a minute with a surge and a crash in it.
func TestPicture(t *testing.T) {
	path := os.Getenv("LAUNCHERD_TEST_PICTURE")
	if path == "" {
		t.Skip("LAUNCHERD_TEST_PICTURE names no file")
	}
	n := newNode(t, `
		[models.gemma]
		model = "RedHatAI/gemma-4-31B-it-FP8-dynamic"
		aliases = ["chat"]
		tensor_parallel = 2
		replicas = 2
		args = "--max-num-seqs 24"
		env = { ENGINESIM_LOAD_TIME = "4s", ENGINESIM_SPEED = 0.4 }

		[models.coder]
		model = "Qwen/Qwen3-Coder-30B-A3B-Instruct"
		tensor_parallel = 4
		args = "--max-num-seqs 32"
		env = { ENGINESIM_LOAD_TIME = "3s", ENGINESIM_SPEED = 0.5 }
	`)
	hardware := func(usedMiB int) nvmltest.Node {
		cards := map[int]nvmltest.Card{}
		for i := range 8 {
			cards[i] = nvmltest.Card{
				Name: "NVIDIA H100 80GB HBM3", UsedMiB: usedMiB,
				BusyPercent: 96 - 6*(i/2) - i%2, Celsius: 68 - i - 2*(i%3), Milliwatts: 610_000 - 23_000*i,
			}
		}
		return nvmltest.Node{GPUs: 8, NVSwitch: true, Cards: cards}
	}
	n.fakeGPUs(hardware(0))
	n.start()
	n.awaitReady()

	began := time.Now()
	ask := func(model string, words int) func() string {
		return func() string {
			prompt := fmt.Sprint(rand.Int(), strings.Repeat(" and", words/2+rand.N(words)))
			return fmt.Sprintf(`{"model":%q,"prompt":%q,"max_tokens":%d,"stream":true}`, model, prompt, 40+rand.N(80))
		}
	}
	n.keepSending(110, func(int) time.Duration {
		surge := math.Exp(-math.Pow(time.Since(began).Seconds()-60, 2) / 350)
		return time.Duration(rand.Float64() * (9 - 8.6*surge) * float64(time.Second))
	}, "/v1/completions", ask("gemma", 300))
	n.keepSending(30, func(int) time.Duration { return rand.N(2 * time.Second) }, "/v1/completions", ask("coder", 900))

	after := func(d time.Duration) { <-time.After(time.Until(began.Add(d))) }
	after(22 * time.Second)
	expect.OK(t, syscall.Kill(n.worker("gemma/1").PID, syscall.SIGKILL))
	n.awaitWorker("gemma/1", readyAt(2))
	n.fakeGPUs(hardware(73_700)) // as vLLM would have taken
	after(64 * time.Second)

	b := n.browse(n.endpoint())
	b.awaitText(".devices", "72 / 80 GiB")
	b.do(chromedp.Click(chromedp.CSS(`[data-span="60000"]`)), chromedp.EmulateViewport(1360, 600, chromedp.EmulateScale(1.25)))
	expect.OK(t, os.WriteFile(path, result(b, chromedp.FullScreenshot(100)), 0o644))
}
