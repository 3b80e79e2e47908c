package e2e

import (
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"
	"text/tabwriter"
	"time"

	"launcherd/internal/expect"
)

var (
	chaosSeed   = flag.Uint64("chaos.seed", 1, "what TestChaos draws its faults from")
	chaosFaults = flag.Int("chaos.faults", 0, "how many faults TestChaos makes; 0 for a short run without the slow kinds")
)

const (
	shortRun    = 30 // faults
	roundLength = 50 // faults between two rests, at most

	longestGap  = 400 * time.Millisecond // from one fault to the next
	longestHold = 2 * time.Second        // of a fault that lasts, so that several overlap
	victimWait  = time.Second            // after which a fault that finds none is passed over, and not counted
)

// A chaos is a service under load and under faults. Only the test's goroutine uses it.
type chaos struct {
	*manager
	load  *chaosLoad
	began time.Time

	settings chaosSettings // that the files have, or had before they were broken
	driver   driverFaults
	fillers  int  // faults that keep the disk full
	ownDisk  bool // the state folder is a small tmpfs
	temp     string

	mendings    []mending
	commands    []chaosCommand
	doomed      []process      // frozen for good, so that launcherd has to end them
	descriptors map[string]int // that the daemon may have at rest, by kind

	history []string
	made    map[string]int
}

// A mending is the end of a fault that lasts.
type mending struct {
	due  time.Time
	what string
	mend func()
}

// TestChaos makes faults in rounds, and after each lets the node come to rest and looks for leaks.
// The seed fixes the faults, their times and their dice. What they meet depends on the machine too.
func TestChaos(t *testing.T) {
	t.Parallel()
	c := newChaos(t)
	left, kinds := *chaosFaults, slices.Clone(faultKinds)
	if left == 0 {
		left, kinds = shortRun, slices.DeleteFunc(kinds, func(k faultKind) bool { return k.slow })
	}
	if !c.ownDisk {
		kinds = slices.DeleteFunc(kinds, func(k faultKind) bool { return k.name == fullDisk })
	}
	length := min(roundLength, (left+1)/2)
	for round := uint64(1); left > 0 && !t.Failed(); round++ {
		deck := kinds
		if round%2 == 1 { // a daemon takes its leaks with it, so it lives through every other round
			deck = slices.DeleteFunc(slices.Clone(kinds), func(k faultKind) bool { return k.endsDaemon })
		}
		c.note("round %d", round)
		c.play(rand.New(rand.NewPCG(*chaosSeed, round)), deck, min(length, left))
		c.recover()
		c.checkAtRest()
		if left -= length; testing.Verbose() {
			t.Logf("round %d has ended after %s", round, time.Since(c.began).Round(time.Second))
		}
	}
	expect.Equal(t, "how the last daemon ended", c.stop().exit, 0)
	expect.Equal(t, "what is left after a stop", c.census().roles(), map[string]int{})
	expect.Equal(t, "scratch folders after a stop", c.scratchFolders(), nil)
	c.checkRecords()
}

func newChaos(t *testing.T) *chaos {
	n := newNode(t, "")
	c := &chaos{manager: &manager{node: n}, began: time.Now(), made: map[string]int{}}
	t.Cleanup(c.report)

	var err error
	c.temp, err = os.MkdirTemp("/tmp", "chaos") //nolint:usetesting // launcherd passes over a TMPDIR as long as the test's
	expect.OK(t, err)
	t.Cleanup(func() { os.RemoveAll(c.temp) })
	n.setenv("TMPDIR=" + c.temp)

	err = n.mountSmallDisk()
	if c.ownDisk = err == nil; !c.ownDisk {
		t.Logf("the disk will not be filled, since this user cannot mount a tmpfs: %v", err)
	}

	n.write("engine.sh", engineScript)
	n.write("key", chaosKey)
	expect.OK(t, os.Chmod(n.path("key"), 0o600))
	c.save(c.settings.String())
	c.showDriver()
	c.manager = n.manage(0)
	t.Cleanup(c.mendAll) // a frozen daemon would not stop
	c.load = newChaosLoad(c.node)
	t.Cleanup(c.load.stop)
	c.recover()
	c.checkAtRest()
	return c
}

// play makes so many faults under load. It goes through the shuffled deck, so that a short round has many kinds.
func (c *chaos) play(random *rand.Rand, deck []faultKind, count int) {
	c.load.start(random.Uint64())
	var cards []int
	for i, kind := range deck {
		cards = append(cards, slices.Repeat([]int{i}, kind.weight)...)
	}
	for {
		random.Shuffle(len(cards), func(i, j int) { cards[i], cards[j] = cards[j], cards[i] })
		for _, card := range cards {
			if count == 0 || c.t.Failed() {
				return
			}
			c.pass(time.Duration(random.Int64N(int64(longestGap))))
			if c.strike(deck[card], roll{random.Int(), time.Duration(random.Int64N(int64(longestHold)))}) {
				count--
			}
		}
	}
}

func (c *chaos) strike(kind faultKind, r roll) bool {
	for deadline := time.Now().Add(victimWait); time.Now().Before(deadline); c.pass(20 * time.Millisecond) {
		if victim, mend := kind.make(c, r); victim != "" {
			what := kind.name + ": " + victim
			c.note("%s", what)
			if c.made[kind.name]++; mend != nil {
				c.mendings = append(c.mendings, mending{time.Now().Add(r.hold), what, mend})
			}
			return true
		}
	}
	return false
}

// pass lets time go by, in which faults end as they are due.
func (c *chaos) pass(gap time.Duration) {
	end := time.Now().Add(gap)
	slices.SortFunc(c.mendings, func(a, b mending) int { return a.due.Compare(b.due) })
	for len(c.mendings) > 0 && c.mendings[0].due.Before(end) {
		time.Sleep(time.Until(c.mendings[0].due))
		c.mendFirst()
	}
	time.Sleep(time.Until(end))
}

func (c *chaos) mendFirst() {
	first := c.mendings[0]
	c.mendings = c.mendings[1:]
	first.mend()
	c.note("  end of %s", first.what)
}

func (c *chaos) mendAll() {
	for len(c.mendings) > 0 {
		c.mendFirst()
	}
}

func (c *chaos) note(format string, args ...any) {
	c.history = append(c.history, time.Now().Format("15:04:05.000 ")+fmt.Sprintf(format, args...))
}

func (c *chaos) report() {
	if c.t.Failed() {
		c.t.Logf("the faults of `make chaos SEED=%d FAULTS=%d`:\n%s", *chaosSeed, *chaosFaults, strings.Join(c.history, "\n"))
	}
	if c.load == nil {
		return
	}
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	list := func(title string, counts map[string]int) {
		total := 0
		for _, count := range counts {
			total += count
		}
		fmt.Fprintf(table, "%s\t%7d\n", title, total)
		for _, name := range slices.Sorted(maps.Keys(counts)) {
			fmt.Fprintf(table, "  %s\t%7d\n", name, counts[name])
		}
	}
	list("faults", c.made)
	list("requests", c.load.endings)
	table.Flush()
	c.t.Logf("seed %d, in %s:\n%s", *chaosSeed, time.Since(c.began).Round(time.Second), &text)
}
