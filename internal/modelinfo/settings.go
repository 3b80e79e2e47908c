package modelinfo

import (
	"cmp"
	"net/http"
	"net/url"
	"os"
	"os/user"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/net/http/httpproxy"

	"launcherd/internal/fleet"
)

// settings reads a worker's environment the way the hub's Python client does.
type settings struct {
	env fleet.Env
	dir string // where the worker's relative paths start
}

func (s settings) isTrue(name string) bool {
	return slices.Contains([]string{"1", "ON", "YES", "TRUE"}, strings.ToUpper(s.env.Get(name)))
}

func (s settings) offline() bool {
	return s.isTrue("HF_HUB_OFFLINE") || s.isTrue("TRANSFORMERS_OFFLINE")
}

// path resolves variables, a leading tilde and a relative start. An empty path stays empty.
func (s settings) path(path string) string {
	path = os.Expand(path, s.env.Get)
	if path == "~" || strings.HasPrefix(path, "~/") {
		path = s.userHome() + path[1:]
	}
	if path == "" || filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(s.dir, path)
}

func (s settings) userHome() string {
	if home := s.env.Get("HOME"); home != "" {
		return home
	}
	if account, err := user.Current(); err == nil {
		return account.HomeDir
	}
	return "/"
}

func (s settings) home() string {
	return cmp.Or(s.env.Get("HF_HOME"), filepath.Join(cmp.Or(s.env.Get("XDG_CACHE_HOME"), "~/.cache"), "huggingface"))
}

func (s settings) cache() string {
	return s.path(cmp.Or(s.env.Get("HF_HUB_CACHE"), s.env.Get("HUGGINGFACE_HUB_CACHE"), filepath.Join(s.home(), "hub")))
}

func (s settings) endpoint() string {
	return strings.TrimRight(cmp.Or(s.env.Get("HF_ENDPOINT"), "https://huggingface.co"), "/")
}

func (s settings) proxy(req *http.Request) (*url.URL, error) {
	either := func(name string) string { return cmp.Or(s.env.Get(strings.ToLower(name)), s.env.Get(name)) }
	all := either("ALL_PROXY")
	proxies := httpproxy.Config{HTTPProxy: cmp.Or(either("HTTP_PROXY"), all), HTTPSProxy: cmp.Or(either("HTTPS_PROXY"), all), NoProxy: either("NO_PROXY")}
	return proxies.ProxyFunc()(req.URL)
}

func (s settings) token() string {
	if token := cmp.Or(s.env.Get("HF_TOKEN"), s.env.Get("HUGGING_FACE_HUB_TOKEN")); token != "" {
		return strings.TrimSpace(token)
	}
	saved, _ := readFile(s.path(cmp.Or(s.env.Get("HF_TOKEN_PATH"), filepath.Join(s.home(), "token"))))
	return strings.TrimSpace(string(saved))
}

func revision(m fleet.Model) string { return cmp.Or(m.Flags.Revision, "main") }

// snapshot returns the folder that a cache has, or would have, for the model's revision.
func snapshot(cache string, m fleet.Model) string {
	repo := Repository(cache, m.Source)
	return filepath.Join(repo, "snapshots", resolve(repo, revision(m)))
}

// resolve returns the commit that a repository's cache has for a branch or a tag, or else the revision itself.
func resolve(repo, revision string) string {
	if ref, err := readFile(filepath.Join(repo, "refs", revision)); err == nil {
		return strings.TrimSpace(string(ref))
	}
	return revision
}
