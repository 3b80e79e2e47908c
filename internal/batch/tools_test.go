package batch

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/tidwall/gjson"

	"launcherd/internal/api"
	"launcherd/internal/batch/rows"
	"launcherd/internal/expect"
)

// A gateway is a launcher with one model, which by default repeats each prompt.
type gateway struct {
	// fault, if set, may answer in the model's place. It gets the number of this try, from 1.
	fault func(ctx context.Context, prompt string, try int) *http.Response

	mu             sync.Mutex
	model          api.Model
	tries          map[string]int
	inFlight, peak int
}

func newGateway() *gateway {
	return &gateway{model: api.Model{Name: "m", Source: "org/m", State: "ready", Window: 32}, tries: map[string]int{}}
}

func (g *gateway) change(do func(*api.Model)) {
	g.mu.Lock()
	defer g.mu.Unlock()
	do(&g.model)
}

func (g *gateway) status(context.Context) (api.Status, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	return api.Status{Endpoints: []string{"http://gateway"}, Models: []api.Model{g.model}}, nil
}

func (g *gateway) RoundTrip(req *http.Request) (*http.Response, error) {
	if req.Method == http.MethodGet {
		return respond(http.StatusOK, "{}"), nil
	}
	body, _ := io.ReadAll(req.Body)
	prompt := gjson.GetBytes(body, "messages.0.content").Str
	g.mu.Lock()
	g.tries[prompt]++
	g.inFlight++
	g.peak = max(g.peak, g.inFlight)
	try := g.tries[prompt]
	g.mu.Unlock()
	defer g.change(func(*api.Model) { g.inFlight-- })
	if g.fault != nil {
		if resp := g.fault(req.Context(), prompt, try); resp != nil {
			return resp, nil
		}
	}
	return respond(http.StatusOK, `{"choices": [{"message": {"content": `+rows.Quote(prompt)+`}}], "usage": {"prompt_tokens": 3, "completion_tokens": 2}}`), nil
}

func (g *gateway) requests() (count int) {
	for _, tries := range g.tries {
		count += tries
	}
	return count
}

func respond(status int, body string) *http.Response {
	return &http.Response{StatusCode: status, Header: http.Header{}, Body: io.NopCloser(strings.NewReader(body))}
}

func refuse(status int, code string) *http.Response {
	return respond(status, fmt.Sprintf(`{"error":{"code":%q,"message":"because of %[1]s"}}`, code))
}

// run takes a job through all of its steps, as launcherctl does.
func (g *gateway) run(ctx context.Context, j Job) (Summary, error) {
	r, err := g.open(ctx, j)
	if err != nil {
		return Summary{}, err
	}
	if r.Pending() > 0 {
		err = r.Send(ctx, Service{Status: g.status, transport: g}, func(Progress) {})
	}
	summary, closeErr := r.Close(err == nil)
	if err == nil {
		err = closeErr
	}
	return summary, err
}

func (g *gateway) open(ctx context.Context, j Job) (*Run, error) {
	survey, err := j.Survey(ctx, func(string) {})
	if err != nil {
		return nil, err
	}
	choices, _ := Choose([]api.Model{g.model}, survey.Models)
	return survey.Open(ctx, choices, func(string) {})
}

// finish runs a job that must meet no error.
func (g *gateway) finish(t *testing.T, j Job) Summary {
	t.Helper()
	summary, err := g.run(t.Context(), j)
	expect.OK(t, err)
	return summary
}

func plainForm(t testing.TB, changes ...func(*Prompt)) Form {
	t.Helper()
	p := Prompt{Text: "{text}", API: "chat", OutputField: "response", IDField: "id"}
	for _, change := range changes {
		change(&p)
	}
	form, err := p.Form()
	expect.OK(t, err)
	return form
}

// newJob moves to an empty folder, and returns a job from "in" to "out".
func newJob(t *testing.T, input string) Job {
	t.Chdir(t.TempDir())
	write(t, "in", input)
	return Job{Inputs: []string{"in"}, Output: "out", Form: plainForm(t)}
}

// numbered returns rows whose texts are their numbers, from 0.
func numbered(count int) string {
	var text strings.Builder
	for i := range count {
		fmt.Fprintf(&text, `{"id":%d,"text":"%[1]d"}`+"\n", i)
	}
	return text.String()
}

// answered returns the sorted lines of output that the numbered rows should have.
func answered(count int) (lines []string) {
	for i := range count {
		lines = append(lines, fmt.Sprintf(`{"id":%d,"text":"%[1]d","response":"%[1]d"}`+"\n", i))
	}
	return slices.Sorted(slices.Values(lines))
}

func sortedLines(text string) []string { return slices.Sorted(strings.Lines(text)) }

func read(path string) string {
	text, _ := os.ReadFile(path)
	return string(text)
}

func write(t testing.TB, path, text string) {
	t.Helper()
	expect.OK(t, os.WriteFile(path, []byte(text), 0o600))
}

func failsWith(t testing.TB, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got the error %v, want %q", err, want)
	}
}
