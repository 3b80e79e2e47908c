"""Lets the CPU build serve with no environment. A variable that the caller sets wins."""

import os
import sys

DEFAULTS: dict[str, str] = {
    "VLLM_TARGET_DEVICE": "cpu",
    "VLLM_CPU_KVCACHE_SPACE": "1",  # GiB; set it empty to use --kv-cache-memory-bytes
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",  # lets several workers share the cores
    "OMP_NUM_THREADS": "1",
    "VLLM_ENABLE_V1_MULTIPROCESSING": "0",  # no Worker process at TP=1, as on a GPU
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "VLLM_NO_USAGE_STATS": "1",
    "DO_NOT_TRACK": "1",
}

sys.dont_write_bytecode = False  # a start takes far longer without cached bytecode
for name, value in DEFAULTS.items():
    os.environ.setdefault(name, value)
