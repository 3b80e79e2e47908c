package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"slices"
	"time"

	"launcherd/internal/engine/vllm"
	"launcherd/internal/fleet"
	"launcherd/internal/socket"
)

const (
	enginePatience = 20 * time.Minute // for two starts on a CPU, and a download

	realSettings = `
		runtimes.default.command = [%q]
		[models.plain]
		model = %[2]q
		args = %[3]q
		memory = "30%%"
		[models.ngram]
		model = %[2]q
		args = %[3]q
		memory = "30%%"
		speculative = { method = "ngram", num_speculative_tokens = 4, prompt_lookup_min = 2, prompt_lookup_max = 4 }`
	realModel = "HuggingFaceTB/SmolLM2-135M-Instruct"
	realFlags = "--dtype float32 --max-model-len 2048 --max-num-batched-tokens 256 --enforce-eager"
)

// The job restores punctuation and capitals to transcripts, so most of a reply repeats its prompt.
const rewritePrompt = `Add punctuation and capital letters, and change nothing else.

Transcript: we left early on monday but the road to leeds was closed so we took the train
Written: We left early on Monday, but the road to Leeds was closed, so we took the train.

Transcript: %s
Written:`

var transcripts = []string{
	"the pump in the north field stopped again last night and although maria changed the filter this morning the pressure is still too low to reach the top of the hill",
	"if you order the spare parts before friday they should arrive in time for the inspection but please keep the old ones until the engineer has signed the report",
	"my grandmother kept bees behind the old school for thirty years and every autumn she gave a jar of honey to each family in the street whether they liked it or not",
	"the library will close at five on thursday because the roof is being repaired so anyone who has reserved a book can collect it from the town hall instead",
}

func rewriteJob() (prompts []string) {
	for _, text := range transcripts {
		prompts = append(prompts, fmt.Sprintf(rewritePrompt, text))
	}
	return prompts
}

// measureReal starts one model twice under launcherd, with speculation and without.
func measureReal(ctx context.Context, o *options, engine string, rounds int) error {
	r, err := newRig()
	if err != nil {
		return err
	}
	defer r.close()
	log.Print("starting two engines")
	n, err := r.startNode(ctx, o.launcherd, fmt.Sprintf(realSettings, engine, realModel, realFlags), enginePatience)
	if err != nil {
		return err
	}
	gateway := socket.Client(fleet.Address{Network: "tcp", Addr: n.front})
	plain, ngram := endpoint{gateway, "plain"}, endpoint{gateway, "ngram"}
	for _, e := range []endpoint{plain, ngram} { // an engine's first batch is slow
		if _, _, err := e.batch(ctx, transcripts, settings{"max_tokens": 4}); err != nil {
			return err
		}
	}
	note := fmt.Sprintf("Medians of %d rounds, with the least and the greatest. %s", rounds, machine())

	paths, err := comparePaths(ctx, rounds, endpoint{socket.Client(n.workers["plain/0"].address), "plain"}, plain)
	if err != nil {
		return err
	}
	if err := o.page.publish("real", paths.String()+note); err != nil {
		return err
	}
	speculation, err := compareSpeculation(ctx, rounds, plain, ngram, n.workers["ngram/0"].MetricsURL)
	if err != nil {
		return err
	}
	return o.page.publish("speculation", speculation.String()+note)
}

// alternate measures sides 0 and 1 in each round, and swaps their order from round to round.
func alternate(what string, rounds int, measure func(side int) error) error {
	for round := range rounds {
		log.Printf("round %d of %d  %s", round+1, rounds, what)
		for turn := range 2 {
			if err := measure((round + turn) % 2); err != nil {
				return err
			}
		}
	}
	return nil
}

// comparePaths takes first tokens one request at a time: in a batch they depend on which arrive in time for a step.
func comparePaths(ctx context.Context, rounds int, paths ...endpoint) (table, error) {
	var rate, first [2]series
	err := alternate("direct and through launcherd", rounds, func(side int) error {
		var firsts series
		for _, prompt := range transcripts {
			c, err := paths[side].complete(ctx, prompt, settings{"max_tokens": 1})
			if err != nil {
				return err
			}
			firsts = append(firsts, c.first.Seconds()*1000)
		}
		_, perSecond, err := paths[side].batch(ctx, transcripts, settings{"max_tokens": 16, "ignore_eos": true})
		rate[side], first[side] = append(rate[side], perSecond), append(first[side], firsts.median())
		return err
	})
	row := func(name string, s [2]series) []string {
		return []string{name, s[0].String(), s[1].String(), s[1].over(s[0]).String(), withinNoise(s[1].over(s[0]))}
	}
	return table{
		{"Measure", "Direct", "Through launcherd", "Ratio", "Within the noise"},
		row("Tokens a second", rate),
		row("Time to first token, ms", first),
	}, err
}

// withinNoise is a sign test: only a difference that points the same way in every round counts.
func withinNoise(ratios series) string {
	if slices.Min(ratios) <= 1 && slices.Max(ratios) >= 1 {
		return "yes"
	}
	return "no"
}

func compareSpeculation(ctx context.Context, rounds int, off, on endpoint, metricsURL string) (table, error) {
	before, err := scrape(ctx, metricsURL)
	if err != nil {
		return nil, err
	}
	var rate [2]series
	var texts [2][]string
	err = alternate("speculation off and on", rounds, func(side int) error {
		written, perSecond, err := []endpoint{off, on}[side].batch(ctx, rewriteJob(), settings{"max_tokens": 48, "stop": "\n"})
		rate[side], texts[side] = append(rate[side], perSecond), append(texts[side], written...)
		return err
	})
	if err != nil {
		return nil, err
	}
	after, err := scrape(ctx, metricsURL)
	if err != nil {
		return nil, err
	}
	drafted, accepted := after.DraftTokens-before.DraftTokens, after.AcceptedTokens-before.AcceptedTokens
	if drafted == 0 {
		return nil, errors.New("the engine with speculation drafted no token")
	}
	same := 0
	for i, text := range texts[0] {
		if text == texts[1][i] {
			same++
		}
	}
	log.Printf("it wrote %q", texts[1][:len(transcripts)])
	return table{
		{"Tokens a second, off", "On", "Ratio", "Draft tokens accepted", "Replies that are the same"},
		{rate[0].String(), rate[1].String(), rate[1].over(rate[0]).String(), fmt.Sprintf("%.1f%% of %.0f", 100*accepted/drafted, drafted), fmt.Sprintf("%d of %d", same, len(texts[0]))},
	}, nil
}

// scrape reads a worker's metrics port, once the page that it keeps for a second has lapsed.
func scrape(ctx context.Context, url string) (fleet.Sample, error) {
	time.Sleep(1100 * time.Millisecond)
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return fleet.Sample{}, err
	}
	resp, err := (&http.Client{Timeout: time.Minute}).Do(req)
	if err != nil {
		return fleet.Sample{}, err
	}
	defer resp.Body.Close()
	page, err := io.ReadAll(resp.Body)
	sample, ok := vllm.ParseMetrics(page)
	if err == nil && !ok {
		err = fmt.Errorf("%s answered %s, with none of vLLM's metrics", url, resp.Status)
	}
	return sample, err
}
