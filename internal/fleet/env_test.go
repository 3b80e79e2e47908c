package fleet

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
)

func TestSecretsAreKnownByNameOrShapeAndNeverPrinted(t *testing.T) {
	env := Env{}
	for _, name := range []string{"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN", "AWS_SECRET_ACCESS_KEY", "db_password"} {
		env.Set(name, "MARKER")
	}
	env.Set("HTTPS_PROXY", "http://user:MARKER@proxy:3128")
	env.Set("TOKENIZERS_PARALLELISM", "plain")
	env.Set("VLLM_MAX_TOKENS_PER_EXPERT", "plain")
	env.Set("HF_ENDPOINT", "https://plain:8443/a@b")

	encoded, err := json.Marshal(env)
	if err != nil {
		t.Fatal(err)
	}
	for _, shown := range []string{string(encoded), fmt.Sprint(env), fmt.Sprintf("%#v", env)} {
		if strings.Contains(shown, "MARKER") || strings.Count(shown, "plain") != 3 {
			t.Error(shown)
		}
	}
}
