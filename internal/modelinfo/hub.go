package modelinfo

import (
	"context"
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
func onHub(ctx context.Context, m fleet.Model, s settings) (checkpoint, error) {
	for _, name := range []string{"HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE", "VLLM_USE_MODELSCOPE"} {
		if s.isTrue(name) {
			return checkpoint{}, fmt.Errorf("%s rules out asking the hub", name)
		}
	}
	ctx, cancel := context.WithTimeout(ctx, hubTimeout)
	defer cancel()
	endpoint, token, rev := s.endpoint(), s.token(), url.PathEscape(revision(m))

	text, err := get(ctx, endpoint+"/"+m.Source+"/resolve/"+rev+"/config.json", token)
	if err != nil {
		return checkpoint{}, err
	}
	config, err := parseConfig(text)
	if err != nil {
		return checkpoint{}, fmt.Errorf("the hub's config.json is unusable: %w", err)
	}

	// Some mirrors serve files and no listings, which leaves only the size unknown.
	listing, _ := get(ctx, endpoint+"/api/models/"+m.Source+"/tree/"+rev, token)
	return checkpoint{config, weightsAmong(parseListing(listing))}, nil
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

func get(ctx context.Context, address, token string) ([]byte, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return nil, errors.New("HF_ENDPOINT is not a URL")
	}
	if token != "" {
		req.Header.Set("Authorization", "Bearer "+token)
	}
	resp, err := http.DefaultClient.Do(req)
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
