#!/usr/bin/env bash
# Runs a simulated 8 x H100 node, overloads it, and kills a worker on the way.
set -euo pipefail
cd "$(dirname "$0")/.."
root=$PWD
dir=$(mktemp -d)
requests=2400 clients=300

cat >"$dir/launcherd.toml" <<TOML
state_dir = "state"
gateway.listen = "127.0.0.1:0"
devices.topology = '$root/gpu/testdata/h100-8x.json'

[runtimes.default]
command = ['$root/bin/enginesim']
env = { HF_HUB_OFFLINE = 1, ENGINESIM_LOAD_TIME = "500ms" }

[models.chat]
model = "simulated/chat"
replicas = "fill"
tensor_parallel = 2
args = "--max-num-seqs 32"

[models.embed]
model = "simulated/embed"
memory = "6GiB"
args = "--runner pooling"
TOML

unset CUDA_VISIBLE_DEVICES
ctl() { bin/launcherctl --config "$dir/launcherd.toml" "$@"; }
say() { printf '\n== %s\n' "$*"; }

bin/launcherd --config "$dir/launcherd.toml" 2>"$dir/log" &
daemon=$!
trap 'jobs -pr | xargs -r kill; wait; rm -rf "$dir"' EXIT
until ctl status >/dev/null 2>&1; do
	kill -0 "$daemon" || { cat "$dir/log" && exit 1; }
	sleep 0.1
done

say "A simulated node of eight H100s: no GPU is used, and no model is loaded"
ctl start chat
ctl start embed
ctl plan | grep ' on GPU '

say "$clients clients send $requests requests. The window lets in what keeps 128 slots full, and the rest queue"
url=$(ctl status | sed -n '1s/.* //p')
send() {
	curl --silent --no-progress-meter --noproxy '*' --parallel --parallel-immediate --parallel-max "$clients" \
		--output /dev/null --write-out '%{http_code}\n' \
		--data '{"model": "chat", "prompt": "Once upon a time", "max_tokens": 64, "stream": '"$2}" \
		"$url/v1/completions?n=[1-$1]" >"$dir/codes" &
	load=$!
}
send "$requests" false
sleep 2
ctl status

say "One worker is killed"
kill -KILL "$(ctl status | awk '$1 == "chat/1" { print $5 }')"
wait "$load"
ctl events chat --count 3

say "Replies, by status"
sort "$dir/codes" | uniq -c

if [ -t 0 ] && [ -t 1 ]; then
	say "The status page is at $url/status/"
	echo "More requests are on their way, so that there is something to see. Press Enter to end the demo."
	send 100000 true
	read -r
fi
