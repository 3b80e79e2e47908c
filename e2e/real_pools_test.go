//go:build real && long

package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"launcherd/internal/expect"
)

func TestLongPoolsServeAMixWholeOnRealVLLM(t *testing.T) {
	n := realNode(t, fmt.Sprintf(`
		[models.m]
		model = %q
		replicas = 2
		most_model_len = 128
		memory = "30%%"
		args = "--dtype float32 --max-model-len 256 --max-num-batched-tokens 256 --max-num-seqs 8 --enforce-eager"`, smol))
	n.start()
	n.ctl("start", "m")
	unlimited := mixIsServedWhole(t, n, `"`+strings.Repeat("7", 150)+`"`) // a token for each digit
	expect.Equal(t, "where the reply with no limit ends", gjson.Get(unlimited.body, "usage.total_tokens").Int(), 256)
}
