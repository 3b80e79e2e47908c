package statuspage

import (
	"cmp"
	"slices"

	"launcherd/internal/events"
)

const eventsShown = 50

type event struct {
	At      int64  `json:"at"`
	Kind    string `json:"kind"`
	Model   string `json:"model,omitempty"`
	Text    string `json:"text"`
	Trouble bool   `json:"trouble,omitempty"`
}

// An audience is who may read an event's own message.
type audience int

const (
	operators audience = iota // it may quote the configuration, a program's output or flags
	wholeNode                 // it is in launcherd's words, and may name any model or device
	itsModel                  // it is in launcherd's words, and of one model alone
)

// A telling is how a kind of event is shown. Those outside its audience get the plain words, after the worker or the model.
type telling struct {
	audience audience
	plain    string
}

// tellings is an allow-list: the message of a kind that is not here is for operators.
var tellings = map[string]telling{
	"starting": {audience: itsModel},
	"ready":    {audience: itsModel},
	"adopted":  {audience: itsModel},
	"resumed":  {audience: itsModel},
	"stopped":  {audience: itsModel},
	"failed":   {audience: itsModel},
	"crashed":  {audience: itsModel},
	"hung":     {audience: itsModel},
	"loading":  {audience: itsModel},
	"offline":  {audience: itsModel},
	"sweep":    {audience: itsModel},

	"draining":      {wholeNode, "takes no more requests"},
	"evicted":       {wholeNode, "is to leave its devices"},
	"unloading":     {wholeNode, "unloads"},
	"unplaced":      {wholeNode, "lacks devices to run on"},
	"memory":        {wholeNode, "gives up its place, where memory has not come back"},
	"warning":       {wholeNode, "has a warning"},
	"shared-memory": {wholeNode, "left files in /dev/shm"},
	"hardware":      {audience: wholeNode},
	"health":        {audience: wholeNode},
	"xid":           {audience: wholeNode},
	"quarantine":    {audience: wholeNode},
	"cordon":        {audience: wholeNode},
	"uncordon":      {audience: wholeNode},
	"lease":         {audience: wholeNode},
	"applied":       {audience: wholeNode},
	"plugin-ready":  {audience: wholeNode},
	"rolled-back":   {audience: wholeNode},

	"refused":         {operators, "a new configuration did not pass its checks, and is not applied"},
	"undone":          {operators, "a change of the configuration has failed, and is being undone"},
	"configuration":   {operators, "there is trouble with the configuration"},
	"reload-failed":   {operators, "a new launcherd cannot start, so the old one goes on serving"},
	"plugin-failed":   {operators, "a plugin has failed, so the built-in policy routes meanwhile"},
	"plugin-fallback": {operators, "a plugin gave no usable answer, so the built-in policy chose instead"},
	"damaged":         {operators, "a worker's record cannot be read, so that worker is ended"},
	"revision":        {operators, "had trouble recording the revision of its weights"},
	"tuned":           {operators, "has had its tuned flags changed"},
	"policy":          {operators, "has had a decision from its tuning policy"},
}

// events returns the latest that the viewer may know of, the newest first.
func (v viewer) events(entries []events.Entry) (shown []event) {
	for _, e := range slices.Backward(entries) {
		if len(shown) < eventsShown && v.sees(e.Model) {
			shown = append(shown, event{At: e.Time.UnixMilli(), Kind: e.Kind, Model: e.Model, Text: v.tell(e), Trouble: e.Trouble})
		}
	}
	return shown
}

func (v viewer) tell(e events.Entry) string {
	t := tellings[e.Kind]
	if t.audience == itsModel || t.audience == wholeNode && !v.limited() {
		return e.Message
	}
	text := t.plain
	if subject := cmp.Or(e.Worker, e.Model); text == "" {
		text = cmp.Or(subject, "the node") + " has had an event of the kind " + e.Kind
	} else if subject != "" {
		text = subject + " " + text
	}
	if e.Trouble {
		text += "; `launcherctl events` says more"
	}
	return text
}
