#!/bin/sh
# Puts one shard of some transcripts, which have the field "text", through five
# stages. Run again, it goes on from wherever it was stopped.
#
#   stages.sh MODEL INPUT FOLDER I/N
set -eu
model=$1 input=$2 folder=$3/shard-${4%/*} shard=$4

# Each stage reads the last one's output, so only the first has to choose a shard.
stage() {
	field=$1
	shift
	launcherctl batch --model "$model" -i "$input" --shard "$shard" -o "$folder/$field.jsonl" --output-field "$field" "$@"
	input=$folder/$field.jsonl shard=0/1
}

stage punctuated --temperature 0 --max-tokens 96 --prompt 'Add punctuation and capitals, and change nothing else: {text}'
stage normalized --temperature 0.1 --max-tokens 96 --prompt 'Write numbers and dates as digits: {punctuated}'
stage language --temperature 0 --top-p 0.5 --max-tokens 8 --prompt 'Name the language, in one word: {text}'
stage mixed --temperature 0.7 --top-p 0.95 --max-tokens 96 --prompt 'Rewrite this {language} text with some Hindi words: {normalized}'
stage questions --temperature 0.9 --top-p 0.9 --max-tokens 96 --prompt 'Ask two questions about this, and answer them: {normalized}'
