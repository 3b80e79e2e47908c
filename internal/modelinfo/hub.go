package modelinfo

import (
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"time"

	"launcherd/internal/fleet"
)

const hubTimeout = 5 * time.Second

// onHub fetches config.json and the list of files. Its errors complete a sentence,
// and hold neither the token nor the endpoint, which may carry a password.
func onHub(ctx context.Context, m fleet.Model, f Files) (checkpoint, error) {
	if f.Offline() {
		return checkpoint{}, errors.New("HF_HUB_OFFLINE or TRANSFORMERS_OFFLINE rules out asking the hub")
	} else if isTrue(f.env.Get("VLLM_USE_MODELSCOPE")) {
		return checkpoint{}, errors.New("VLLM_USE_MODELSCOPE rules out asking the hub")
	}
	ctx, cancel := context.WithTimeout(ctx, hubTimeout)
	defer cancel()
	endpoint, rev := f.endpoint(), url.PathEscape(revision(m))

	text, err := f.get(ctx, endpoint+"/"+m.Source+"/resolve/"+rev+"/config.json")
	if err != nil {
		return checkpoint{}, err
	}
	config, err := parseConfig(text)
	if err != nil {
		return checkpoint{}, fmt.Errorf("the hub's config.json is unusable: %w", err)
	}

	// Some mirrors serve files and no listings, which leaves only the size unknown.
	listing, _ := f.get(ctx, endpoint+"/api/models/"+m.Source+"/tree/"+rev)
	return checkpoint{config, weightsAmong(parseListing(listing))}, nil
}

// HubServes reports whether the hub would let the worker have a revision of a
// repository now. It takes 5 seconds at most.
func (f Files) HubServes(ctx context.Context, source, revision string) bool {
	ctx, cancel := context.WithTimeout(ctx, hubTimeout)
	defer cancel()
	_, err := f.get(ctx, f.endpoint()+"/api/models/"+source+"/revision/"+url.PathEscape(cmp.Or(revision, "main")))
	// The worker may trust certificates that we do not.
	return err == nil || errors.As(err, new(*tls.CertificateVerificationError))
}

// parseListing returns the sizes of the files at the top of a repository, by name.
func parseListing(text []byte) map[string]int64 {
	var files []struct {
		Path string  `json:"path"`
		Size float64 `json:"size"`
	}
	if json.Unmarshal(text, &files) != nil {
		return nil
	}
	sizes := map[string]int64{}
	for _, file := range files {
		sizes[file.Path] = wholeBytes(file.Size)
	}
	return sizes
}

func (f Files) get(ctx context.Context, address string) ([]byte, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return nil, errors.New("HF_ENDPOINT is not a URL")
	}
	if token := f.token(); token != "" {
		req.Header.Set("Authorization", "Bearer "+token)
	}
	client := http.Client{Transport: &http.Transport{Proxy: f.proxy, DisableKeepAlives: true}}
	resp, err := client.Do(req)
	if err != nil {
		cause := errors.Unwrap(err) // less the URL
		return nil, fmt.Errorf("the hub does not answer (%w); check the network and HF_ENDPOINT", cause)
	}
	defer resp.Body.Close()

	switch resp.StatusCode {
	case http.StatusOK:
	case http.StatusUnauthorized, http.StatusForbidden:
		return nil, fmt.Errorf("the hub refuses it (%d); check the name, and for a gated or private model set HF_TOKEN to a token with access", resp.StatusCode)
	case http.StatusNotFound:
		return nil, errors.New("the hub has no config.json for it; check the name and the revision")
	default:
		return nil, fmt.Errorf("the hub answers with status %d; try again later", resp.StatusCode)
	}
	text, err := readText(resp.Body)
	if err != nil {
		return nil, fmt.Errorf("the hub's reply cannot be read: %w", err)
	}
	return text, nil
}
