package gateway

import (
	"cmp"
	"encoding/json"
	"math"
	"net/http"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"launcherd/internal/fleet"
)

// A catalog is everything that is served at one moment. It never changes, so
// requests read it without a lock.
type catalog struct {
	models  []*model
	targets map[string]target // by the name that a client asks for
	listed  []string          // those names, less the sources
	workers map[fleet.Attempt]fleet.Address

	queueBytes int64 // that all the queues may hold
}

type model struct {
	Model
	metrics modelMetrics
	cards   map[string]json.RawMessage // the engine's, by id
	maxLen  int64                      // the longest context; zero if not known
	stages  []*stage
	hashes  bool // something chooses among its workers by what they have cached
	stores  bool // its engines keep responses

	// Where it has a short pool.
	shortLen int // that pool's context; zero while it has no worker
	pools    poolMetrics
}

// A target is what a name leads to.
type target struct {
	model *model
	name  string // as the engine knows it: the model's, or an adapter's
	stage *stage // nil for none
}

func newCatalog(models []Model, metrics *metrics) *catalog {
	c := &catalog{targets: map[string]target{}, workers: map[fleet.Attempt]fleet.Address{}}
	var names, aliases, adapters, sources []claim
	for _, given := range models {
		m := newModel(given, metrics)
		c.models = append(c.models, m)
		c.queueBytes += min(m.Spec.Limits.QueueBytes, math.MaxInt64-c.queueBytes)
		if m.Short != nil {
			c.queueBytes += min(m.Spec.Limits.QueueBytes, math.MaxInt64-c.queueBytes)
		}
		for _, route := range m.Routes.Serving {
			c.workers[route.Attempt] = route.Address
		}
		base := target{model: m, name: m.Spec.Name}
		names = append(names, claim{m.Spec.Name, base})
		sources = append(sources, claim{m.Spec.Source, base})
		for _, alias := range m.Spec.Aliases {
			aliases = append(aliases, claim{alias, base})
		}
		for _, adapter := range m.adapters() {
			adapters = append(adapters, claim{adapter, target{model: m, name: adapter}})
		}
	}
	c.listed = slices.Concat(c.grant(names), c.grant(aliases), c.grant(adapters))
	unlisted := c.grant(sources)
	c.listed = append(c.listed, c.addStages(c.listed)...)
	c.addStages(unlisted)
	return c
}

func newModel(given Model, metrics *metrics) *model {
	m := &model{Model: given, metrics: metrics.of(given.Spec.Name), cards: map[string]json.RawMessage{}}
	for _, card := range m.Routes.Cards {
		m.cards[gjson.GetBytes(card, "id").Str] = card
	}
	m.maxLen = cmp.Or(gjson.GetBytes(m.cards[m.Spec.Name], "max_model_len").Int(), int64(m.Spec.Flags.MaxModelLen))
	for _, s := range m.Spec.Stages {
		m.stages = append(m.stages, newStage(s, metrics.ofStage(m.Spec.Name, s.Name)))
	}
	several := m.Spec.Replicas == fleet.Fill || m.Spec.Replicas > 1 || len(m.Routes.Serving) > 1
	m.hashes = several && (m.Spec.Limits.Policy == fleet.CacheAware || m.Spec.Limits.Headroom > 0 || m.Router != nil)
	m.hashes = m.hashes && (m.Spec.Dynamo == nil || m.Router != nil) // its frontend keeps an index of its own
	m.stores = m.Spec.Dynamo == nil && storesResponses(m.Spec)
	if m.Short != nil {
		m.shortLen, m.pools = shortContext(m.Routes.Serving), metrics.ofPools(m.Spec.Name)
	}
	return m
}

// adapters returns the LoRA names that the flags or the engine itself tell of.
func (m *model) adapters() []string {
	names := slices.Clone(m.Spec.Flags.LoRAs)
	for id, card := range m.cards {
		if gjson.GetBytes(card, "parent").Str != "" {
			names = append(names, id)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// A claim is a model's wish to answer to a name.
type claim struct {
	name   string
	target target
}

// grant adds the names that are still free and that only one model claims, and returns them.
func (c *catalog) grant(claims []claim) (granted []string) {
	last, contested := make(map[string]target, len(claims)), map[string]bool{}
	for _, mine := range claims {
		if other, ok := last[mine.name]; ok && other != mine.target {
			contested[mine.name] = true
		}
		last[mine.name] = mine.target
	}
	for _, mine := range claims {
		if _, taken := c.targets[mine.name]; !taken && !contested[mine.name] {
			c.targets[mine.name] = mine.target
			granted = append(granted, mine.name)
		}
	}
	return granted
}

// addStages gives each of the names its model's stages, and returns the new names.
func (c *catalog) addStages(names []string) (added []string) {
	for _, name := range names {
		t := c.targets[name]
		for _, t.stage = range t.model.stages {
			staged := name + ":" + t.stage.Name
			if _, taken := c.targets[staged]; !taken {
				c.targets[staged] = t
				added = append(added, staged)
			}
		}
	}
	return added
}

// names returns the listed names that k may use.
func (c *catalog) names(k *key) []string {
	return slices.DeleteFunc(slices.Clone(c.listed), func(name string) bool { return !k.mayUse(c.targets[name].model) })
}

// resolve finds what a request asks for, as though the models that k may use
// were all that there are. An empty name asks for the only one.
func (c *catalog) resolve(name string, k *key) (target, error) {
	if name == "" {
		for _, m := range c.models {
			if !k.mayUse(m) {
				continue
			}
			if name != "" {
				return target{}, problemf(http.StatusBadRequest, "model_required", `the request names no "model"; %s`, c.choices(k))
			}
			name = m.Spec.Name
		}
	}
	if t, ok := c.targets[name]; ok && k.mayUse(t.model) {
		return t, nil
	}
	if colon := strings.LastIndexByte(name, ':'); colon >= 0 {
		if t, ok := c.targets[name[:colon]]; ok && k.mayUse(t.model) && t.stage == nil {
			return target{}, t.model.noStage(name[colon+1:])
		}
	}
	return target{}, problemf(http.StatusNotFound, "model_not_found", "there is no model %.200q; %s", name, c.choices(k))
}

func (c *catalog) choices(k *key) string {
	names := c.names(k)
	switch {
	case len(names) == 0 && k.Models != nil:
		return "none that this key may use is configured"
	case len(names) == 0:
		return "none is configured"
	case len(names) > 20:
		return "see /v1/models"
	}
	return "choose one of: " + strings.Join(names, ", ")
}

// card returns the engine's entry for the target, under the id that leads to it.
// Until a worker has been ready, it holds what the configuration tells.
func (t target) card(id string) map[string]any {
	card := map[string]any{"object": "model", "created": 0, "owned_by": "launcherd"}
	if t.name != t.model.Spec.Name {
		card["parent"] = t.model.Spec.Name
	} else if t.model.maxLen > 0 {
		card["max_model_len"] = t.model.maxLen
	}
	var fields map[string]json.RawMessage
	if json.Unmarshal(t.model.cards[t.name], &fields) == nil {
		for key, value := range fields {
			card[key] = value
		}
	}
	card["id"] = id
	return card
}
