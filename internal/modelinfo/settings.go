package modelinfo

import (
	"cmp"
	"net/http"
	"net/url"
	"os/user"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/net/http/httpproxy"

	"launcherd/internal/fleet"
)

func isTrue(text string) bool {
	return slices.Contains([]string{"1", "ON", "YES", "TRUE"}, strings.ToUpper(text))
}

// Offline reports whether the worker is told to keep away from the hub. The older variable counts only without the newer.
func (f Files) Offline() bool {
	return isTrue(cmp.Or(f.env.Get("HF_HUB_OFFLINE"), f.env.Get("TRANSFORMERS_OFFLINE")))
}

var pathVariable = regexp.MustCompile(`\$(\w+|\{[^}]*\})`)

// Path resolves the variables that are set, a leading tilde and a relative start. An empty path stays empty.
func (f Files) Path(path string) string {
	path = pathVariable.ReplaceAllStringFunc(path, func(written string) string {
		if value, set := f.env[strings.Trim(written, "${}")]; set {
			return value.Text
		}
		return written
	})
	if path == "~" || strings.HasPrefix(path, "~/") {
		path = f.userHome() + path[1:]
	}
	if path == "" || filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(f.dir, path)
}

func (f Files) userHome() string {
	if home := f.env.Get("HOME"); home != "" {
		return home
	}
	if account, err := user.Current(); err == nil {
		return account.HomeDir
	}
	return "/"
}

// Home returns the folder of the hub's library, which holds the token and, unless that is set apart, the cache.
func (f Files) Home() string {
	return f.Path(cmp.Or(f.env.Get("HF_HOME"), filepath.Join(cmp.Or(f.env.Get("XDG_CACHE_HOME"), "~/.cache"), "huggingface")))
}

// Cache returns the folder of the hub's cache.
func (f Files) Cache() string {
	return cmp.Or(f.Path(cmp.Or(f.env.Get("HF_HUB_CACHE"), f.env.Get("HUGGINGFACE_HUB_CACHE"))), filepath.Join(f.Home(), "hub"))
}

func (f Files) endpoint() string {
	return strings.TrimRight(cmp.Or(f.env.Get("HF_ENDPOINT"), "https://huggingface.co"), "/")
}

func (f Files) proxy(req *http.Request) (*url.URL, error) {
	either := func(name string) string { return cmp.Or(f.env.Get(strings.ToLower(name)), f.env.Get(name)) }
	all := either("ALL_PROXY")
	proxies := httpproxy.Config{HTTPProxy: cmp.Or(either("HTTP_PROXY"), all), HTTPSProxy: cmp.Or(either("HTTPS_PROXY"), all), NoProxy: either("NO_PROXY")}
	return proxies.ProxyFunc()(req.URL)
}

func (f Files) token() string {
	if isTrue(f.env.Get("HF_HUB_DISABLE_IMPLICIT_TOKEN")) {
		return ""
	}
	if token := cmp.Or(f.env.Get("HF_TOKEN"), f.env.Get("HUGGING_FACE_HUB_TOKEN")); token != "" {
		return strings.TrimSpace(token)
	}
	saved, _ := readFile(f.Path(cmp.Or(f.env.Get("HF_TOKEN_PATH"), filepath.Join(f.Home(), "token"))))
	return strings.TrimSpace(string(saved))
}

func revision(m fleet.Model) string { return cmp.Or(m.Flags.Revision, "main") }

// resolve returns the commit that a repository's cache has for a branch or a tag, or else the revision itself.
func resolve(repo, revision string) string {
	if ref, err := readFile(filepath.Join(repo, "refs", revision)); err == nil {
		return strings.TrimSpace(string(ref))
	}
	return revision
}
