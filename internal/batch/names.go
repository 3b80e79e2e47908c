package batch

import (
	"slices"
	"strings"

	"launcherd/internal/api"
)

// A Choice is what a name in a request stands for.
type Choice struct {
	Model api.Model
	// Meaning is the same for all of a model's names on any launcher: its source, with any adapter and stage.
	Meaning string
}

// Choose reads names as a gateway with these models would. It fails if any is unknown.
func Choose(models []api.Model, names []string) (choices []Choice, ok bool) {
	for _, name := range names {
		choice, ok := named(models, name)
		if colon := strings.LastIndexByte(name, ':'); !ok && colon > 0 {
			choice, ok = named(models, name[:colon])
			choice.Meaning += name[colon:]
		}
		if !ok {
			return nil, false
		}
		choices = append(choices, choice)
	}
	return choices, true
}

func named(models []api.Model, name string) (Choice, bool) {
	for _, answers := range []func(api.Model) bool{
		func(m api.Model) bool { return m.Name == name || name == "" && len(models) == 1 },
		func(m api.Model) bool { return slices.Contains(m.Aliases, name) },
		func(m api.Model) bool { return slices.Contains(m.Adapters, name) },
		func(m api.Model) bool { return m.Source == name && name != "" },
	} {
		if i := slices.IndexFunc(models, answers); i >= 0 {
			choice := Choice{models[i], models[i].Source}
			if slices.Contains(models[i].Adapters, name) {
				choice.Meaning += "+" + name
			}
			return choice, true
		}
	}
	return Choice{}, false
}

// Models returns the models that were chosen, each once.
func Models(choices []Choice) (models []api.Model) {
	for _, c := range choices {
		if !slices.ContainsFunc(models, func(m api.Model) bool { return m.Name == c.Model.Name }) {
			models = append(models, c.Model)
		}
	}
	return models
}
