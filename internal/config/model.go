package config

import (
	"bytes"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	"launcherd/internal/fleet"
)

// A model is a fleet.Model in the making.
type model struct {
	fleet.Model
	table value
	names []servedName // all that it answers to

	dynamo  fleet.Dynamo
	prefill fleet.Prefill

	restarts bool // its tuning policy may restart its workers
}

func (n *node) readModel(table value) *model {
	m := &model{table: table, Model: fleet.Model{
		Name:         table.leaf(),
		Runtime:      fleet.Runtime{Name: defaultRuntime},
		Replicas:     1,
		Dir:          table.dir,
		StallTimeout: 2 * time.Minute,
		Limits:       fleet.Limits{Policy: fleet.CacheAware, MaxWaiting: 8, QueueRequests: 10_000, QueueBytes: 2 << 30, QueueWait: 10 * time.Minute},
	}}
	if !table.isTable() {
		table.errorf("%s must be a table: write [models.NAME], and under it model = \"org/name\"", table.name())
		return m
	}
	m.answerTo(m.Name, "the name", table)
	modelKeys.read(m, table)
	n.override(m)
	if !table.at("model").given() && !modelKeys.isSplit(table) {
		table.errorf(`%s does not say what to serve: add model = "org/name" or model = "/path/to/folder"`, table.name())
	}
	m.readArgs()
	n.checkDevices(m)
	m.settleDemand()
	m.settleSplit()
	m.settleDetector()
	n.settlePolicy(m)

	if m.Runtime.Name != "" {
		user := table.at("runtime")
		if !user.given() {
			user = table
		}
		r := n.runtime(m.Runtime.Name, user)
		m.Runtime, m.Env = r.Runtime, r.env.With(m.Env)
		m.settleDynamo(r)
	}
	m.settleTuning()
	return m
}

func (m *model) settleDemand() {
	switch idle, queue := m.table.at("idle_timeout"), m.table.at("queue").at("max_requests"); {
	case !m.OnDemand && idle.given():
		idle.warnf(`%s does nothing without load = "on-demand"`, idle.name())
	case m.OnDemand && m.Limits.QueueRequests == 0:
		queue.errorf(`%s is 0, so no request could wait for the model to load: raise it, or use load = "always"`, queue.name())
	case m.OnDemand && !idle.given():
		m.IdleTimeout = 10 * time.Minute
	}
}

func (n *node) checkDevices(m *model) {
	each := m.Parallel.Devices(max(1, m.Parallel.Tensor))
	need := each * max(1, m.Replicas)
	if m.Memory != (fleet.Share{}) { // its replicas may share too
		need = each
	}
	if m.Devices != nil && len(m.Devices) < need && !n.hasSplitChips() {
		v := m.table.at("devices")
		v.errorf("%s lists %d, and the model needs %d (%d for each replica): list more, or lower the replicas or the parallel sizes",
			v.name(), len(m.Devices), need, each)
	}
}

var (
	pathLike = regexp.MustCompile(`^(/|(\.|\.\.|~)(/|$))`)
	hubPage  = regexp.MustCompile(`^(?:https?://)?(?:huggingface\.co|hf\.co)/([^/]+/[^/?#]+)`)
)

// locateModel makes a model's path absolute, and leaves the name of a repository as it is.
func locateModel(text, dir string) (source string, local bool) {
	path := absolute(text, dir)
	if _, err := os.Stat(path); err == nil || pathLike.MatchString(text) {
		return path, true
	}
	return text, false
}

func (v value) modelSource() string {
	text := v.text()
	if text == "" {
		return ""
	}
	source, local := locateModel(text, v.dir)
	switch page := hubPage.FindStringSubmatch(text); {
	case local:
		if _, err := os.Stat(source); errors.Is(err, fs.ErrNotExist) {
			v.warnf("%s is %s, which does not exist: its workers will fail unless it is there when they start", v.name(), source)
		}
	case page != nil:
		v.errorf("%s is a web address: write %q", v.name(), page[1])
	case text[0] == '-' || text[0] == '$' || strings.ContainsFunc(text, unicode.IsSpace):
		v.mustBe(`a repository such as "org/name", or a path, with no flags or variables`)
	}
	return source
}

// devices reads an array of indexes, or a string of them as CUDA_VISIBLE_DEVICES has it.
func (v value) devices() (indexes []int) {
	for _, item := range v.items() {
		for word := range strings.SplitSeq(item.trimmed(), ",") {
			index, err := strconv.Atoi(strings.TrimSpace(word))
			if err != nil || index < 0 || index > maxDeviceIndex {
				v.mustBe("GPU numbers from 0 to %d as nvidia-smi gives them, such as [0, 1]", maxDeviceIndex)
				return nil
			}
			if slices.Contains(indexes, index) {
				v.errorf("%s has GPU %d twice: remove one", v.name(), index)
				return nil
			}
			indexes = append(indexes, index)
		}
	}
	if indexes == nil {
		v.errorf("%s is empty: list some GPUs, or remove it to allow any", v.name())
	}
	return indexes
}

func (v value) share() fleet.Share {
	number, isPercent := strings.CutSuffix(v.trimmed(), "%")
	n, err := strconv.ParseFloat(strings.TrimSpace(number), 64)
	switch {
	case isPercent && err == nil && n > 0 && n <= 100:
		return fleet.Share{Fraction: n / 100}
	case isPercent:
		v.mustBe(`above 0%% and at most 100%%, such as "10%%"`)
	case err == nil && n > 0 && n < 1:
		v.errorf(`%s needs a unit: write "%.4g%%" for that share of a GPU, or a size such as "6GiB"`, v.name(), n*100)
	case err == nil:
		v.errorf(`%s needs a unit: write a size such as "6GiB", or a share of a GPU such as "10%%"`, v.name())
	default:
		return fleet.Share{Bytes: v.size()}
	}
	return fleet.Share{}
}

// speculation reads a table, or a string of JSON, as compact JSON. An empty one asks for nothing.
func (v value) speculation() string {
	settings := v.data
	if text, ok := v.data.(string); ok {
		settings = json.RawMessage(text)
	} else if v.isTable() {
		for _, entry := range v.entries() {
			if entry.leaf() != "model" { // which here is the draft model
				entry.strayed()
			}
		}
	}
	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	if encoder.Encode(settings) != nil || out.Bytes()[0] != '{' {
		v.mustBe(`a table such as { method = "ngram", num_speculative_tokens = 4 }, or a JSON object in a string`)
		return ""
	}
	if compact := strings.TrimSpace(out.String()); compact != "{}" {
		return compact
	}
	return ""
}
