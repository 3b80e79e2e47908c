package formscan_test

import (
	"testing"

	"launcherd/internal/gateway/internal/formscan"
)

func TestPartThatTwoReadersCouldNameDifferentlyIsRefused(t *testing.T) {
	for head, fine := range map[string]bool{
		`name="file"; filename*=UTF-8''a`:                           true,
		`name="vllm_xargs"; NAME*=UTF-8''a`:                         false,
		"name=a\r\nContent-Disposition: form-data; name=vllm_xargs": false,
	} {
		body := "--b\r\nContent-Disposition: form-data; " + head + "\r\n\r\nx\r\n--b--"
		if _, err := formscan.Parse([]byte(body), "b"); (err == nil) != fine {
			t.Errorf("%q: %v", head, err)
		}
	}
}
