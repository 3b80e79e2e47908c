package install

import (
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"
)

// A Target is what a runtime computes on.
type Target string

// The targets. Auto is whichever the node has, and CPU where it has neither.
const (
	Auto Target = "auto"
	CUDA Target = "cuda"
	TPU  Target = "tpu"
	CPU  Target = "cpu"
)

// A Request asks for a runtime. Name, Dir and Target are required.
type Request struct {
	Name     string
	Dir      string // the folder that holds runtimes
	Target   Target
	Version  string   // of vLLM; by default one that suits the driver
	With     []string // further packages, as pip writes requirements
	IndexURL string   // by default the user's own setting for uv or pip
	Python   string   // by default the first on PATH that will do
	Replace  bool     // an idle runtime of this name may give way
}

var (
	validName    = regexp.MustCompile(`^[A-Za-z0-9][\w-]{0,63}$`) // a bare key in TOML
	validVersion = regexp.MustCompile(`^v?\d+\.\d+\.\d+[\w.]*(\+[\w.]+)?$`)
	urlUser      = regexp.MustCompile(`://[^/\s]*@`)
)

// Check reports what is wrong with the request itself, whatever the machine.
func (r Request) Check() error {
	switch {
	case !validName.MatchString(r.Name):
		return fmt.Errorf(`cannot name a runtime %q: use up to 64 letters, digits, "-" and "_", as in "vllm-0_35"`, r.Name)
	case r.Dir == "":
		return errors.New("--dir is empty: name the folder that holds runtimes")
	case r.Target != Auto && r.Target != CUDA && r.Target != TPU && r.Target != CPU:
		return fmt.Errorf("unknown --target %q: use auto, cuda, tpu or cpu", r.Target)
	case r.Version != "" && !validVersion.MatchString(r.Version):
		return fmt.Errorf("--version %q is not a release of vLLM: give all three numbers, as in %s", r.Version, cpuRelease)
	case r.IndexURL != "" && !isIndexURL(r.IndexURL):
		return errors.New("--index-url must be an http, https or file URL with no query, and with its password percent-encoded")
	}
	for _, pkg := range r.With {
		if pkg = strings.TrimSpace(pkg); pkg == "" || pkg[0] == '-' || strings.ContainsFunc(pkg, unicode.IsControl) {
			return fmt.Errorf(`--with %q is not a package: give one, as in "lmcache" or "ray[default]>=2.50"`, withoutCredentials(pkg))
		}
	}
	return nil
}

func isIndexURL(text string) bool {
	u, err := url.Parse(text)
	return err == nil && slices.Contains([]string{"http", "https", "file"}, u.Scheme) &&
		!strings.ContainsAny(text, "?# ") && !strings.Contains(u.Path, "@")
}

func withoutCredentials(text string) string { return urlUser.ReplaceAllString(text, "://") }

// Contents is what a request comes to on this node. It holds no credentials.
type Contents struct {
	Target   Target   `json:"target"`
	VLLM     string   `json:"vllm"`
	With     []string `json:"with,omitempty"`
	IndexURL string   `json:"index_url,omitempty"`
	Python   string   `json:"python,omitempty"`
}

func (r Request) contents(c choice) Contents {
	var with []string
	for _, pkg := range r.With {
		with = append(with, withoutCredentials(strings.TrimSpace(pkg)))
	}
	slices.Sort(with)
	return Contents{
		Target:   c.target,
		VLLM:     c.version,
		With:     slices.Compact(with),
		IndexURL: strings.TrimRight(withoutCredentials(r.IndexURL), "/"),
		Python:   r.Python,
	}
}

// flags returns the flags that ask for c. Two Contents are the same if these are.
func (c Contents) flags() string {
	flags := []string{"--target", string(c.Target), "--version", c.VLLM}
	for _, pkg := range c.With {
		flags = append(flags, "--with", strconv.Quote(pkg))
	}
	if c.IndexURL != "" {
		flags = append(flags, "--index-url", c.IndexURL)
	}
	if c.Python != "" {
		flags = append(flags, "--python", c.Python)
	}
	return strings.Join(flags, " ")
}
