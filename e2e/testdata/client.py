"""Asks the gateway at OPENAI_BASE_URL with the official client, and prints what it got as JSON."""

import json
import sys

from openai import OpenAI

client = OpenAI(max_retries=0)
request = {
    "model": sys.argv[1],
    "messages": [{"role": "user", "content": sys.argv[2]}],
    "max_tokens": 12,
    "temperature": 0,
}
whole = client.chat.completions.create(**request)
chunks = list(client.chat.completions.create(**request, stream=True))
json.dump(
    {
        "whole": whole.choices[0].message.content,
        "streamed": "".join(chunk.choices[0].delta.content or "" for chunk in chunks),
        "dimensions": len(client.embeddings.create(model="embed", input="hello").data[0].embedding),
        "models": sorted(model.id for model in client.models.list()),
    },
    sys.stdout,
)
