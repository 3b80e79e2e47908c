#!/bin/sh
# Stands in for python3, uv, gcc, g++, vllm and the kernels' bash, by the name that it is run under.
# It notes each call in $FAKE/calls.
set -eu
tool=$(basename "$0")
echo "$tool $*" >>"$FAKE/calls"

case "$tool $*" in
"python3 -I -c "*)
	echo "{\"Path\": \"$0\", \"Version\": \"${FAKE_PYTHON:-3.12}\", \"Venv\": true, \"Headers\": true}"
	;;
"python3."*)
	[ "$tool" = "${FAKE_OTHER_PYTHON:-}" ] || exit 127
	echo "{\"Path\": \"$0\", \"Version\": \"${tool#python}\", \"Venv\": true, \"Headers\": true}"
	;;
"python3 -m venv "*)
	mkdir "$3/bin"
	ln -s "$FAKE/tool" "$3/bin/python"
	;;
"python -m pip config list")
	echo "global.index-url='https://pip.example/simple'"
	;;
"python -m pip install "*)
	ln -s "$FAKE/tool" "$(dirname "$0")/uv"
	;;
"uv "*)
	cat >>"$FAKE/packages"
	ln -sf "$FAKE/tool" "$(dirname "$0")/vllm"
	echo "${UV_DEFAULT_INDEX:-$UV_INDEX_URL}" | tee "$FAKE/index"
	if [ -p "$FAKE/gate" ]; then cat "$FAKE/gate"; fi
	if [ -n "${FAKE_FAILURE:-}" ]; then
		seq 100
		echo "$FAKE_FAILURE" >&2
		exit 1
	fi
	;;
"vllm serve")
	echo serving
	read -r _ || true
	;;
"gcc "* | "g++ "*) echo 12 ;;
esac
