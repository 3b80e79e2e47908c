package e2e

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/tidwall/gjson"

	"launcherd/internal/batch"
	"launcherd/internal/expect"
	"launcherd/internal/sim/server"
)

const batchModel = `
	[models.gemma]
	model = "org/gemma"
	aliases = ["chat"]
	args = "--max-num-seqs 32"
	env.ENGINESIM_SPEED = 10000
	stages.cold = { temperature = 0.125 }
`

// numberedRows returns plain rows with the ids 0 to count-1, of which some have a text of their own.
func numberedRows(count int, special map[int]string) string {
	var text strings.Builder
	for id := range count {
		fmt.Fprintf(&text, `{"id":%d,"text":"row %d.%s"}`+"\n", id, id, special[id])
	}
	return text.String()
}

// batch returns the command that answers in.jsonl in out.jsonl.
func (n *node) batch(flags ...string) *exec.Cmd {
	cmd := n.command(append([]string{"batch", "--json", "-i", "in.jsonl", "-o", "out.jsonl", "--prompt", "{text}", "--max-tokens", "2"}, flags...)...)
	cmd.Dir = n.dir
	return cmd
}

func (n *node) summarize(cmd *exec.Cmd) batch.Summary {
	n.t.Helper()
	o := execute(n.t, cmd)
	if o.code != 0 {
		n.t.Fatal(o.all())
	}
	return decode[batch.Summary](n.t, o.stdout)
}

// background starts a command in a process group of its own. The function returned signals that group, unless with 0, and waits.
func (n *node) background(cmd *exec.Cmd) (end func(syscall.Signal) outcome) {
	n.t.Helper()
	var stdout, stderr strings.Builder
	cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = &stdout, &stderr, &syscall.SysProcAttr{Setpgid: true}
	expect.OK(n.t, cmd.Start())
	end = func(s syscall.Signal) outcome {
		if cmd.ProcessState == nil {
			_ = syscall.Kill(-cmd.Process.Pid, s)
			_ = cmd.Wait() // the exit status is returned
		}
		return outcome{cmd.ProcessState.ExitCode(), stdout.String(), stderr.String()}
	}
	n.t.Cleanup(func() { end(syscall.SIGKILL) })
	return end
}

func (n *node) lineCount(name string) int { return strings.Count(n.read(name), "\n") }

func (n *node) awaitLines(name string, count int) {
	n.t.Helper()
	n.await(fmt.Sprintf("%s has %d lines", name, count), func() bool { return n.lineCount(name) >= count })
}

// tear cuts a file's last whole line in half, and returns it as it was.
func (n *node) tear(name string) string {
	n.t.Helper()
	text := n.read(name)
	text = text[:strings.LastIndexByte(text, '\n')+1]
	last := text[strings.LastIndexByte(strings.TrimSuffix(text, "\n"), '\n')+1:]
	expect.OK(n.t, os.Truncate(n.path(name), int64(len(text)-(len(last)+1)/2)))
	return last
}

// hasEveryRowOnce checks that the files are marked as complete, and have the ids 0 to count-1 between them, each with a field.
func (n *node) hasEveryRowOnce(count int, field string, names ...string) {
	n.t.Helper()
	times := make([]int, count)
	for _, name := range names {
		expect.Contains(n.t, n.read(name+".done"), `"complete": true`)
		for line := range strings.Lines(n.read(name)) {
			if !json.Valid([]byte(line)) || gjson.Get(line, field).Str == "" {
				n.t.Fatalf("%s has the line %q", name, line)
			}
			times[gjson.Get(line, "id").Int()]++
		}
	}
	expect.Equal(n.t, "how often each row is there", times, slices.Repeat([]int{1}, count))
}

func (n *node) allReceived() (requests []server.Request) {
	for _, engine := range n.engines() {
		requests = append(requests, n.received(engine.PID)...)
	}
	return requests
}

func (n *node) example(name string, args ...string) *exec.Cmd {
	cmd := exec.Command("./"+name, args...)
	cmd.Dir = "../examples/batch"
	cmd.Env = append(slices.Clone(n.env), "PATH="+bin+":"+os.Getenv("PATH"))
	return cmd
}

// Curator's job is 2,048 rows in four shards, each of which goes through five stages.
const curatorRows, curatorShards = 2048, 4

var curatorStages = []string{"punctuated", "normalized", "language", "mixed", "questions"}

func curatorNode(t *testing.T) *node {
	n := serve(t, batchModel+"replicas = 2\nmemory = '10%'")
	n.write("in.jsonl", numberedRows(curatorRows, nil))
	return n
}

func (n *node) curatorShard(shard int) *exec.Cmd {
	cmd := n.example("stages.sh", "gemma", n.path("in.jsonl"), n.path("out"), fmt.Sprintf("%d/%d", shard, curatorShards))
	cmd.Env = append(cmd.Env, "LAUNCHERD_SOCKET="+n.path("state/control.sock"))
	return cmd
}

func curatorFile(shard int, stage string) string {
	return fmt.Sprintf("out/shard-%d/%s.jsonl", shard, stage)
}

func (n *node) finishCuratorJob() {
	n.t.Helper()
	var ends []func(syscall.Signal) outcome
	for shard := range curatorShards {
		ends = append(ends, n.background(n.curatorShard(shard)))
	}
	for _, end := range ends {
		if o := end(0); o.code != 0 {
			n.t.Fatal(o.all())
		}
	}
	for _, stage := range curatorStages {
		n.hasEveryRowOnce(curatorRows, stage, curatorFile(0, stage), curatorFile(1, stage), curatorFile(2, stage), curatorFile(3, stage))
	}
}

func TestCuratorsJobAnswersEveryRowOnceWithEachStagesSampling(t *testing.T) {
	t.Parallel()
	n := curatorNode(t)
	n.finishCuratorJob()
	sampling := map[string]int{}
	for _, r := range n.allReceived() {
		sampling[gjson.Get(r.Body, "[temperature,top_p]").Raw]++
	}
	expect.Equal(t, "requests by sampling", sampling, map[string]int{"[0]": 2048, "[0.1]": 2048, "[0,0.5]": 2048, "[0.7,0.95]": 2048, "[0.9,0.9]": 2048})
	expect.Equal(t, "the last stage's fields", gjson.Get(n.read(curatorFile(0, "questions")), "..0.@keys").Raw,
		`["id","text","punctuated","normalized","language","mixed","questions"]`)
}

func TestH4CuratorsJobSurvivesKillsAndTornLines(t *testing.T) {
	t.Parallel()
	n, draws, torn := curatorNode(t), rand.New(rand.NewPCG(4, 4)), 0
	for shard := range curatorShards {
		for _, stage := range curatorStages {
			file, end := curatorFile(shard, stage), n.background(n.curatorShard(shard))
			n.awaitLines(file, 1+draws.IntN(curatorRows/curatorShards))
			if end(syscall.SIGKILL); batch.Unfinished(n.path(file)) {
				n.tear(file)
				torn++
			}
		}
	}
	t.Logf("%d of 20 kills came in the middle of their stage", torn)
	expect.Equal(t, "some did", torn > 0, true)
	n.finishCuratorJob()
}

func TestH4AnInterruptedBatchSendsOnlyWhatIsMissing(t *testing.T) {
	t.Parallel()
	n := serve(t, batchModel)
	n.write("in.jsonl", numberedRows(200, map[int]string{7: "[[sim:hold:$DIR/first]]", 150: "[[sim:hold:$DIR/second]]"}))

	end := n.background(n.batch())
	n.awaitLines("out.jsonl", 198)
	second := execute(t, n.batch())
	expect.Equal(t, "a second writer's exit status", second.code, 1)
	expect.Contains(t, second.stderr, "another batch is writing out.jsonl")
	end(syscall.SIGKILL)
	lost := n.tear("out.jsonl")

	// A time limit is a SIGTERM.
	n.write("first", "")
	end = n.background(n.batch())
	n.awaitLines("out.jsonl", 199)
	n.await("the held row has been sent again", func() bool { return n.receivedInAll() == 203 })
	o := end(syscall.SIGTERM)
	s := decode[batch.Summary](t, o.stdout)
	expect.Equal(t, "exit status, resumed, failed and remaining", []int{o.code, s.Resumed, s.Failed, s.Remaining}, []int{1, 197, 0, 1})
	expect.Equal(t, "it is unfinished", batch.Unfinished(n.path("out.jsonl")), true)

	n.write("second", "")
	expect.Equal(t, "answers cut, over all three runs", n.summarize(n.batch()).Cut, 200)
	n.hasEveryRowOnce(200, "response", "out.jsonl")
	var again []string
	for _, r := range n.allReceived()[200:] {
		text, _, _ := strings.Cut(gjson.Get(r.Body, "messages.0.content").Str, "[[")
		again = append(again, text)
	}
	expect.Equal(t, "the rows sent again", slices.Sorted(slices.Values(again)), slices.Sorted(slices.Values([]string{"row 7.", "row 150.", "row 150.", gjson.Get(lost, "text").Str})))
}

func TestABatchRidesOutAKilledWorkerAndAKilledDaemon(t *testing.T) {
	t.Parallel()
	n := serve(t, batchModel)
	n.write("in.jsonl", strings.ReplaceAll(numberedRows(100, nil), `."}`, `.[[sim:hold:$DIR/release]]"}`))
	end := n.background(n.batch())
	n.await("rows are at the engine", func() bool { return n.receivedInAll() > 0 })
	expect.OK(t, syscall.Kill(n.worker("gemma/0").PID, syscall.SIGKILL))
	n.awaitWorker("gemma/0", readyAt(2))
	_ = n.signal(syscall.SIGKILL)
	n.start()
	n.write("release", "")
	if o := end(0); o.code != 0 {
		t.Fatal(o.all())
	}
	n.hasEveryRowOnce(100, "response", "out.jsonl")
}

func TestABatchStopsAtAFullDiskAndGoesOnLater(t *testing.T) {
	t.Parallel()
	n := serve(t, batchModel)
	n.write("in.jsonl", numberedRows(300, nil))
	cramped := n.batch()
	cramped.Path, cramped.Args = "/bin/sh", append([]string{"sh", "-c", `ulimit -f 8 && exec "$@"`, "sh"}, cramped.Args...)
	o := execute(t, cramped)
	expect.Equal(t, "exit status", o.code, 1)
	expect.Contains(t, o.stderr, "file too large")
	expect.Equal(t, "it is unfinished", batch.Unfinished(n.path("out.jsonl")), true)

	s := n.summarize(n.batch())
	expect.Equal(t, "rows kept, and answers cut", []int{s.Resumed, s.Cut}, []int{decode[batch.Summary](t, o.stdout).Answered, 300})
	n.hasEveryRowOnce(300, "response", "out.jsonl")
}

func TestABatchUsesTheDaemonAtLowPriorityAndOtherwiseALauncherOfItsOwn(t *testing.T) {
	t.Parallel()
	n := newNode(t, batchModel+"[keys.pipeline]\nfile = '../key'")
	n.write("key", "a-secret-of-some-length-0123456789")
	n.write("in.jsonl", numberedRows(20, nil))
	n.setenv("TMPDIR=" + n.dir)

	expect.Equal(t, "rows answered with no daemon", n.summarize(n.batch("--model", "gemma:cold", "--limit", "5")).Answered, 5)
	own := n.engines()[0].PID
	expect.Equal(t, "its engine is alive", alive(own), false)
	expect.Equal(t, "requests to it", len(n.received(own)), 5)

	n.start()
	o := execute(t, n.batch("--model", "chat:cold"))
	expect.Equal(t, "exit status with no key", o.code, 2)
	expect.Contains(t, o.stderr, "OPENAI_API_KEY")

	n.setenv("OPENAI_API_KEY=" + n.read("key"))
	expect.Equal(t, "rows resumed under an alias", n.summarize(n.batch("--model", "chat:cold")).Resumed, 5)
	n.hasEveryRowOnce(20, "response", "out.jsonl")
	requests := n.received(n.engine("gemma/0").PID)
	expect.Equal(t, "requests to the daemon's engine", len(requests), 15)
	expect.Equal(t, "their priority", requests[0].Header.Get("X-Vllm-Priority"), "10")
	expect.Equal(t, "their stage's temperature", gjson.Get(requests[0].Body, "temperature").Raw, "0.125")

	o = execute(t, n.batch("--model", "org/other"))
	expect.Equal(t, "exit status for another model", o.code, 2)
	expect.Contains(t, o.stderr, "was made with the model org/gemma:cold and not org/other")
	expect.Equal(t, "engines started in all", len(n.engines()), 2)
}

func TestTheSampleBatchesWakeAModelOnDemand(t *testing.T) {
	t.Parallel()
	n := newNode(t, batchModel+"load = 'on-demand'")
	n.start()
	samples, err := filepath.Abs("../examples/batch")
	expect.OK(t, err)

	expect.Contains(t, n.ctl("batch", "-i", samples+"/requests.jsonl", "-o", n.path("results.jsonl")), "3 of 3 rows, and is complete", "Cut at the length limit: 3")
	results := gjson.Get(n.read("results.jsonl"), `..#(custom_id=="rhyme")`)
	expect.Equal(t, "a result", results.Get("[id,response.status_code,response.body.object,error]").Raw, `["batch_req_3",200,"text_completion",null]`)

	n.ctl("batch", "-i", samples+"/reviews.csv", "-o", n.path("moods.jsonl"), "--prompt", "Good or bad? {text}", "--output-field", "mood", "--max-tokens", "2")
	expect.Contains(t, n.read("moods.jsonl"), `{"id":"4","product":"radio","text":"Good sound.\nPoor reception.","mood":"This is"}`+"\n")
	expect.Equal(t, "engines started", len(n.engines()), 1)
}

func TestTheExampleJobArrayLoadsItsModelOnceForFiveStages(t *testing.T) {
	t.Parallel()
	n := newNode(t, "")
	n.write("in.jsonl", numberedRows(8, nil))
	expect.OK(t, os.Symlink(program("enginesim"), n.path("vllm")))
	task := n.example("array.sh", "org/gemma", n.path("in.jsonl"), n.path("out"))
	task.Env = append(task.Env, "PATH="+n.dir+":"+bin+":"+os.Getenv("PATH"), "TMPDIR="+n.dir, "SLURM_ARRAY_TASK_ID=3", "ENGINESIM_SPEED=10000", "ENGINESIM_RECORD="+n.path("engines"))
	if o := execute(t, task); o.code != 0 {
		t.Fatal(o.all())
	}
	misnamed := n.example("array.sh", "org/gemma", n.path("absent.jsonl"), n.path("out"))
	misnamed.Env = task.Env
	expect.Contains(t, execute(t, misnamed).stderr, "cannot read", "absent.jsonl")
	expect.Equal(t, "the task's rows", n.lineCount(curatorFile(3, "questions")), 2)
	expect.Equal(t, "engines started", len(n.engines()), 1)
}
