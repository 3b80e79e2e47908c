package placement

import (
	"cmp"
	"fmt"
	"slices"

	"launcherd/internal/fleet"
)

// A split is what most_model_len comes to for one model on this node.
type split struct {
	Want
	kind fleet.Kind
	lone bool // the model can have only one worker
}

// newSplit takes the number of the model's workers that the node has room for.
func newSplit(want Want, kind fleet.Kind, room int) split {
	return split{want, kind, want.Model.Replicas == 1 || want.Model.Replicas == fleet.Fill && room == 1}
}

// context returns the model's longest, or zero if that is not known yet.
func (s split) context() int { return cmp.Or(s.Model.Flags.MaxModelLen, s.Shape.MaxLen) }

func (s split) flaw() string {
	if most, context := s.Model.Split.MostLen, s.context(); context > 0 && most >= context {
		return fmt.Sprintf("most_model_len is %d, and its whole context is %d; lower or remove most_model_len", most, context)
	}
	return ""
}

func (s split) setsVariable() bool {
	return s.lone && s.kind == fleet.TPU && s.Model.Runtime.Release.ReadsMostLen()
}

// assign gives a new worker its pool. The lowest replicas are the long ones,
// since they are the first to be placed and the last to give way.
func (s split) assign(p fleet.Placement) fleet.Placement {
	switch split := s.Model.Split; {
	case split.MostLen == 0:
	case s.setsVariable():
		p.MostLen = split.MostLen
	case s.lone:
	case p.Worker.Replica < split.Long:
		p.Pool = fleet.Long
	default:
		p.Pool, p.MostLen = fleet.Short, split.MostLen
	}
	return p
}

// doubts says where the setting does nothing, little or harm, given the workers that are placed.
func (s split) doubts(placed []fleet.Placement) (doubts []string) {
	m := s.Model
	most, release := m.Split.MostLen, m.Runtime.Release
	cannotHelp := func(why string) []string {
		return []string{"most_model_len cannot help one worker, since " + why + "; raise replicas for a short and a long pool, or remove it"}
	}
	isShort := func(p fleet.Placement) bool { return p.Worker.Model == m.Name && p.Pool == fleet.Short }
	switch {
	case most == 0 || s.flaw() != "":
		return nil
	case s.setsVariable():
		doubts = append(doubts, fmt.Sprintf("%s gets VLLM_TPU_MOST_MODEL_LEN, and picks its short shape by a request's tokens in one step, not by its length, "+
			"so a request longer than %d tokens may attend to only part of its context; raise replicas for a short and a long pool, which is safe", release.Name, most))
	case s.lone && release.Name == "":
		return cannotHelp("launcherd cannot tell which release its runtime is, and current ones ignore VLLM_TPU_MOST_MODEL_LEN")
	case s.lone && release.NoMostLen != "":
		return cannotHelp(release.Name + " " + release.NoMostLen)
	case s.lone:
		return cannotHelp("only a TPU's runner reads VLLM_TPU_MOST_MODEL_LEN")
	case m.Replicas == fleet.Fill && !slices.ContainsFunc(placed, isShort):
		return []string{"most_model_len does nothing while there is no room for a short worker beside the long pool"}
	}
	if context := s.context(); context > 0 && 2*most > context {
		doubts = append(doubts, fmt.Sprintf("most_model_len is more than half of its context of %d, so there is little to gain; lower or remove it", context))
	}
	return doubts
}
