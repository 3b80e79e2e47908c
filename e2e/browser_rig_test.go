//go:build real

package e2e

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/cdproto/network"
	"github.com/chromedp/chromedp"

	"launcherd/internal/expect"
)

// A tab is one page in a Chromium of its own.
type tab struct {
	n   *node
	ctx context.Context

	mu                   sync.Mutex
	requests, complaints []string
}

// browse opens an address. At the test's end, the page must have asked for nothing
// outside that address, and the console must hold nothing but what is expected.
func (n *node) browse(address string, expected ...string) *tab {
	n.t.Helper()
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.DisableGPU, chromedp.StartTimeout(2*n.patience),
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true), chromedp.Flag("no-proxy-server", true))
	browser, quit := chromedp.NewExecAllocator(context.Background(), options...)
	ctx, leave := chromedp.NewContext(browser)
	b := &tab{n: n, ctx: ctx}
	expect.OK(n.t, chromedp.Listen(ctx, func(event any) {
		if sent, ok := event.(*network.EventRequestWillBeSent); ok {
			b.note(&b.requests, sent.Request.URL)
		}
	}))
	console := chromedp.Console(ctx)
	var listening sync.WaitGroup
	listening.Go(func() {
		for message, err := range console {
			if err != nil {
				return
			}
			b.note(&b.complaints, message.String())
		}
	})
	n.t.Cleanup(func() {
		leave()
		quit()
		listening.Wait()
		b.judge(address, expected)
	})
	b.look(wide, "light")
	b.do(chromedp.Navigate(address))
	return b
}

func (b *tab) note(list *[]string, text string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	*list = append(*list, text)
}

func (b *tab) judge(address string, expected []string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(b.requests) == 0 {
		b.n.t.Error("no request was seen")
	}
	for _, url := range b.requests {
		if !strings.HasPrefix(url, address) || strings.Contains(url, "sk-") {
			b.n.t.Errorf("the page asked for %s", url)
		}
	}
	for _, complaint := range b.complaints {
		if !slices.ContainsFunc(expected, func(part string) bool { return strings.Contains(complaint, part) }) {
			b.n.t.Errorf("the console has: %s", complaint)
		}
	}
}

func (b *tab) do(steps ...chromedp.Action[chromedp.Void]) {
	b.n.t.Helper()
	result(b, chromedp.Steps(steps...))
}

func result[T any](b *tab, action chromedp.Action[T]) T {
	b.n.t.Helper()
	ctx, cancel := context.WithTimeout(b.ctx, b.n.patience)
	defer cancel()
	v, err := chromedp.Run(ctx, action)
	expect.OK(b.n.t, err)
	return v
}

func evaluate[T any](b *tab, script string) T {
	b.n.t.Helper()
	return result(b, chromedp.Evaluate[T](script))
}

// text returns what can be read in the elements that a selector finds.
func (b *tab) text(selector string) string {
	b.n.t.Helper()
	return evaluate[string](b, fmt.Sprintf(`[...document.querySelectorAll(%q)].filter(e => e.checkVisibility()).map(e => e.innerText).join("\n")`, selector))
}

func (b *tab) awaitText(selector, part string) {
	b.n.t.Helper()
	b.n.await(fmt.Sprintf("%s has %q", selector, part), func() bool { return strings.Contains(b.text(selector), part) })
}

// A screen is a window's size in CSS pixels.
type screen struct{ width, height int64 }

var (
	wide   = screen{1440, 900}
	medium = screen{820, 1100}
	narrow = screen{360, 740}
)

func (b *tab) look(s screen, scheme string) {
	b.n.t.Helper()
	b.do(chromedp.EmulateViewport(s.width, s.height))
	_, err := chromedp.Call(b.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{
		Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: scheme}},
	})
	expect.OK(b.n.t, err)
}

// inspect checks the page as it is, in each size and scheme. With LAUNCHERD_TEST_SHOTS set, that folder gets pictures.
func (b *tab) inspect(name string) {
	b.n.t.Helper()
	faults, err := os.ReadFile("../internal/statuspage/testdata/faults.js")
	expect.OK(b.n.t, err)
	for _, s := range []screen{narrow, medium, wide} {
		for _, scheme := range []string{"dark", "light"} {
			b.look(s, scheme)
			shot := fmt.Sprintf("%s-%d-%s", name, s.width, scheme)
			expect.Equal(b.n.t, shot, evaluate[[]string](b, string(faults)), []string{})
			if folder := os.Getenv("LAUNCHERD_TEST_SHOTS"); folder != "" {
				expect.OK(b.n.t, os.WriteFile(filepath.Join(folder, shot+".png"), result(b, chromedp.FullScreenshot(100)), 0o644))
			}
		}
	}
}

// keepSending has some clients send one request after another, each after a rest, until the test ends.
func (n *node) keepSending(clients int, rest func(client int) time.Duration, path string, body func() string) {
	endpoint, ctx := n.endpoint(), n.t.Context()
	var sending sync.WaitGroup
	for client := range clients {
		sending.Go(func() {
			for {
				select {
				case <-ctx.Done():
					return
				case <-time.After(rest(client)):
					fetch(endpoint, path, body())
				}
			}
		})
	}
	n.t.Cleanup(sending.Wait)
}
