package plan

import (
	"slices"
	"time"

	"launcherd/internal/fleet"
)

// Parts returns those of all the models.
func Parts(models []fleet.Model) (parts []fleet.Model) {
	for _, m := range models {
		parts = append(parts, m.Parts()...)
	}
	return parts
}

// Relaunched returns the parts of next whose engines are started otherwise than in before, or are new.
func Relaunched(before, next []fleet.Model) []fleet.Model {
	digests := map[string]bool{}
	for _, m := range Parts(before) {
		digests[Digest(m)] = true
	}
	return slices.DeleteFunc(Parts(next), func(m fleet.Model) bool { return digests[Digest(m)] })
}

// Changed names those of next that have other workers than in before.
func Changed(before, next []fleet.Model) (names []string) {
	samePart := func(old, m fleet.Model) bool {
		return old.Name == m.Name && old.Replicas == m.Replicas && old.OnDemand == m.OnDemand && Digest(old) == Digest(m)
	}
	for _, m := range next {
		same := func(old fleet.Model) bool { return slices.EqualFunc(old.Parts(), m.Parts(), samePart) }
		if !slices.ContainsFunc(before, same) {
			names = append(names, m.Name)
		}
	}
	return names
}

// After returns w with what was known of its models before. One that now loads
// on demand keeps the workers that it had, until they have been idle.
func (w Wanted) After(before Wanted, now time.Time) Wanted {
	w.Models = slices.Clone(w.Models)
	for i := range w.Models {
		m := &w.Models[i]
		if old, ok := before.Model(m.Name); ok {
			if m.Shape, m.Use = old.Shape, old.Use; !old.OnDemand {
				m.SetLoaded(old.runs(), now)
			}
		}
	}
	return w
}

// triesOnTrial lets one failure pass that a retry may mend, such as a port that was taken.
const triesOnTrial = 2

// Verdict says how a change to some models has gone: it is done once each of
// their workers is ready or can get no devices, and has failed once one cannot start.
func Verdict(s fleet.State, changed []string) (done bool, failure *fleet.StartFailure) {
	done = true
	for _, name := range changed {
		for _, w := range s.Model(name).Workers {
			if givenUp := w.Phase == fleet.Failed && w.RetryAt.IsZero(); !w.Replacing && (givenUp || w.FailedStarts >= triesOnTrial) {
				failure = &fleet.StartFailure{Attempt: w.Attempt, Diagnosis: *w.Failure}
				if w.Phase == fleet.Starting { // it is being tried again
					failure.Attempt.Number--
				}
				return false, failure
			}
			done = done && (w.Blocked || w.Phase == fleet.Ready && !w.Replacing)
		}
	}
	return done, nil
}
