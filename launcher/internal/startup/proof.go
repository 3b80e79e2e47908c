package startup

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"launcherd/internal/engine/vllm"
	"launcherd/internal/fleet"
)

// prove has the engine run an inference. Kernels are compiled and libraries loaded
// on first use, so this is where a healthy engine can still turn out to be useless.
func (e Engine) prove(ctx context.Context, client vllm.Client) error {
	_, err := client.Prove(ctx, e.Name)
	if failed, ok := errors.AsType[*vllm.InferenceError](err); ok {
		return e.explain(failed, client.Healthy(ctx))
	}
	return context.Cause(ctx)
}

// explain quotes the reply of an engine that lives. One that has died sends the same words whatever the cause, which is in its log.
func (e Engine) explain(failed *vllm.InferenceError, lives bool) *Failure {
	log, _, _ := e.Record.Tail(vllm.DiagnosedTail)
	logged := vllm.Diagnose(log, fleet.Exit{}).Line
	line := cmp.Or(logged, failed.Message)
	if lives {
		line = cmp.Or(failed.Message, logged)
	}
	mend := "check `args`, `speculative` and the runtime's packages"
	if failed.Undecodable() {
		mend = "it cannot read audio, so run `pip install 'vllm[audio]'` in its runtime"
	}
	return &Failure{fleet.Diagnosis{
		Reason: fmt.Sprintf("the engine started but failed its first request, to %s: %s", failed.Path, mend),
		Line:   line,
	}}
}
