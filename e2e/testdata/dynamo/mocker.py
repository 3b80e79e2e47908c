"""Stands for the Python of a Dynamo runtime, and runs Dynamo's mocker where dynamo.vllm is asked for."""

import os
import sys

RENAMED = {"dynamo.vllm": "dynamo.mocker", "--model": "--model-path", "--served-model-name": "--model-name"}
DROPPED = {"--tensor-parallel-size", "--kv-events-config", "--kv-transfer-config"}

words = iter(sys.argv[1:])
argv = [sys.executable]
for word in words:
    if word in DROPPED:
        next(words)
    else:
        argv.append(RENAMED.get(word, word))
# Without this, the mocker never calls itself healthy.
os.environ["DYN_SYSTEM_USE_ENDPOINT_HEALTH_STATUS"] = '["generate"]'
os.execv(sys.executable, argv)
