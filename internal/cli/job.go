package cli

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"net/url"
	"os"
	"strings"
	"sync"
	"time"

	"launcherd/internal/api"
	"launcherd/internal/config"
)

// What engines compile while they serve is saved this often, once they have left it alone for a while.
const saveEvery, quietFor = time.Minute, 5 * time.Second

// A job is a private launcher that only the holder of its key can use.
type job struct {
	*private
	endpoint, key string
	model         string // the first, if there are several

	stopSaving func()
}

// startJob returns once the job's models are ready.
func (a *app) startJob(ctx context.Context, adhoc config.Adhoc) (*job, error) {
	adhoc.Key = "sk-" + rand.Text()
	p, status, err := a.startPrivate(ctx, adhoc)
	if err != nil {
		return nil, err
	}
	j := &job{private: p, endpoint: status.Endpoints[0], key: adhoc.Key, model: p.config.Models[0].Name}

	j.saveCache(0) // now, since a job may be killed at its end with no time to
	saving, cancel := context.WithCancel(context.WithoutCancel(ctx))
	var saver sync.WaitGroup
	saver.Go(func() {
		for pause(saving, saveEvery) == nil {
			j.saveCache(quietFor)
		}
	})
	j.stopSaving = func() { cancel(); saver.Wait() }
	return j, nil
}

func (j *job) saveCache(quiet time.Duration) {
	if err := j.cache.Save(time.Now().Add(-quiet)); err != nil {
		fmt.Fprintln(j.log, "warning:", err)
	}
}

func (j *job) stop() error {
	j.dir.Withdraw()
	j.stopSaving()
	j.saveCache(quietFor)
	return j.private.stop()
}

func (j *job) announce() {
	subject := j.model + " is"
	if len(j.config.Models) > 1 {
		subject = fmt.Sprintf("%d models are", len(j.config.Models))
	}
	fmt.Fprintf(j.log, "%s ready at %s/v1\n", subject, j.endpoint)
}

// clientEnv returns the variables that lead a client to the job by an endpoint.
func (j *job) clientEnv(endpoint string) []string {
	base := api.BaseURL(endpoint) + "/v1"
	// Older libraries read OPENAI_API_BASE, where an inherited value would lead them elsewhere.
	return []string{"OPENAI_BASE_URL=" + base, "OPENAI_API_BASE=" + base, "OPENAI_API_KEY=" + j.key, "OPENAI_MODEL=" + j.model}
}

// env returns the variables for the job's own programs.
func (j *job) env() []string {
	env := append(j.clientEnv(j.endpoint), socketVariable+"="+j.config.ControlSocket)
	// Clusters often set a proxy, which must see neither the key nor the prompts.
	direct := cmp.Or(os.Getenv("no_proxy"), os.Getenv("NO_PROXY"))
	proxy := cmp.Or(os.Getenv("http_proxy"), os.Getenv("HTTP_PROXY"), os.Getenv("all_proxy"), os.Getenv("ALL_PROXY"))
	if u, err := url.Parse(j.endpoint); err == nil && proxy != "" && direct != "*" {
		direct = strings.TrimPrefix(direct+","+u.Hostname(), ",")
		env = append(env, "no_proxy="+direct, "NO_PROXY="+direct)
	}
	return env
}
