#!/bin/bash
# LAUNCHERD_MODEL=qwen sbatch by-name.sh
#
# An ordinary client of OpenAI's interface. The site's task prolog starts the model and sets the variables.
#SBATCH --gres=gpu:1
#SBATCH --time=30

# Other users of the node can read a command line, so the key goes by standard input.
curl --silent --show-error --fail "$OPENAI_BASE_URL/chat/completions" \
	--header @- --header 'Content-Type: application/json' \
	--data '{"messages": [{"role": "user", "content": "Name three prime numbers."}]}' \
	<<<"Authorization: Bearer $OPENAI_API_KEY"
