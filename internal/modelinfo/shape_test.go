package modelinfo

import (
	"testing"

	"github.com/google/go-cmp/cmp"

	"launcherd/internal/fleet"
)

// smol has the dimensions of SmolLM2-135M, which has 134,515,008 parameters.
const (
	smolKeys = `"model_type": "llama", "hidden_act": "silu", "hidden_size": 576, "intermediate_size": 1536, "vocab_size": 49152,
		"num_hidden_layers": 30, "num_attention_heads": 9, "num_key_value_heads": 3, "max_position_embeddings": 8192`
	smol           = `{` + smolKeys + `, "torch_dtype": "bfloat16", "tie_word_embeddings": true}`
	smolParameters = 134_515_008
	smolEmbedding  = 49152 * 576
)

func shapeOf(t *testing.T, text string, weights int64, flags fleet.Flags) fleet.Shape {
	t.Helper()
	c, err := parseConfig([]byte(text))
	if err != nil {
		t.Fatal(err)
	}
	return checkpoint{c, weights}.shape(flags)
}

func TestEachFamilysKeysGiveItsShape(t *testing.T) {
	for name, tc := range map[string]struct {
		config string
		want   fleet.Shape
	}{
		"Llama": {smol, fleet.Shape{Heads: 9, KVHeads: 3, Layers: 30, HeadDim: 64, MaxLen: 8192}},
		"GPT-2": {`{"n_head": 12, "n_layer": 12, "n_embd": 768, "n_positions": 1024}`,
			fleet.Shape{Heads: 12, KVHeads: 12, Layers: 12, HeadDim: 64, MaxLen: 1024}},
		"multi-query": {`{"n_head": 48, "multi_query": true}`, fleet.Shape{Heads: 48, KVHeads: 1}},
		"new Falcon": {`{"num_attention_heads": 128, "num_kv_heads": 8, "multi_query": true, "new_decoder_architecture": true}`,
			fleet.Shape{Heads: 128, KVHeads: 8}},
		"multimodal": {`{"hidden_size": 1, "max_position_embeddings": 4096, "vision_config": {"num_attention_heads": 7}, "text_config":
			{"hidden_size": 5120, "head_dim": 128, "num_attention_heads": 32, "num_key_value_heads": 8, "max_position_embeddings": null}}`,
			fleet.Shape{Heads: 32, KVHeads: 8, HeadDim: 128, MaxLen: 4096}},
		"omni": {`{"thinker_config": {"text_config": {"num_hidden_layers": 28}}}`, fleet.Shape{Layers: 28}},
		"MLA":  {`{"kv_lora_rank": 512, "qk_rope_head_dim": 64}`, fleet.Shape{LatentDim: 576}},

		"sliding window":      {`{"sliding_window": 4096, "max_position_embeddings": 32768}`, fleet.Shape{MaxLen: 32768, PartialKV: true}},
		"window turned off":   {`{"sliding_window": 4096, "use_sliding_window": false}`, fleet.Shape{}},
		"window never filled": {`{"sliding_window": 4096, "max_position_embeddings": 4096}`, fleet.Shape{MaxLen: 4096}},
		"mixed layers":        {`{"layer_types": ["sliding_attention", "full_attention"]}`, fleet.Shape{PartialKV: true}},
		"full layers":         {`{"layer_types": ["full_attention"], "sliding_window": 128}`, fleet.Shape{}},
		"Mamba hybrid":        {`{"hybrid_override_pattern": "M-M*", "time_step_limit": [0.0, Infinity]}`, fleet.Shape{PartialKV: true}},

		"BERT":               {`{"model_type": "xlm-roberta"}`, fleet.Shape{Encoder: true}},
		"BERT as a decoder":  {`{"model_type": "bert", "is_decoder": true}`, fleet.Shape{}},
		"two-way attention":  {`{"model_type": "gemma3_text", "use_bidirectional_attention": true}`, fleet.Shape{Encoder: true}},
		"linear RoPE":        {`{"max_position_embeddings": 4096, "rope_scaling": {"type": "linear", "factor": 4}}`, fleet.Shape{MaxLen: 16384}},
		"NTK RoPE":           {`{"max_position_embeddings": 4096, "rope_scaling": {"type": "ntk", "factor": 2}}`, fleet.Shape{MaxLen: 8192}},
		"YaRN":               {`{"max_position_embeddings": 4096, "rope_parameters": {"rope_type": "yarn", "factor": 4}}`, fleet.Shape{MaxLen: 4096}},
		"LongRoPE":           {`{"max_position_embeddings": 131072, "original_max_position_embeddings": 4096, "rope_scaling": {"type": "longrope"}}`, fleet.Shape{MaxLen: 4096, LongRoPE: true}},
		"Gemma 3's RoPE":     {`{"model_type": "gemma3", "max_position_embeddings": 4096, "rope_scaling": {"rope_type": "linear", "factor": 8}}`, fleet.Shape{MaxLen: 4096}},
		"least length":       {`{"max_position_embeddings": 8192, "seq_length": 2048}`, fleet.Shape{MaxLen: 2048}},
		"types unlooked for": {`{"num_attention_heads": [8, 16], "num_hidden_layers": -1, "text_config": "x", "layer_types": 3}`, fleet.Shape{}},
	} {
		t.Run(name, func(t *testing.T) {
			tc.want.ValueBytes, tc.want.WeightBytes = 2, 1000
			if diff := cmp.Diff(tc.want, shapeOf(t, tc.config, 1000, fleet.Flags{})); diff != "" {
				t.Error(diff)
			}
		})
	}
}

func TestWeightsAreSizedAsTheyWillBeLoaded(t *testing.T) {
	const gb = 1_000_000_000
	with := func(keys string) string { return `{` + smolKeys + `, ` + keys + `}` }
	for name, tc := range map[string]struct {
		config     string
		stored     int64
		flags      fleet.Flags
		weights    int64
		valueBytes int
	}{
		"as stored":               {smol, gb, fleet.Flags{Dtype: "half"}, gb, 2},
		"cast up":                 {smol, gb, fleet.Flags{Dtype: "float32"}, 2 * gb, 4},
		"float32 under auto":      {with(`"torch_dtype": "float32"`), gb, fleet.Flags{Dtype: "auto"}, gb / 2, 2},
		"float32 kept":            {with(`"dtype": "float32"`), gb, fleet.Flags{Dtype: "float"}, gb, 4},
		"fp8 on the fly":          {smol, gb, fleet.Flags{Quantization: "fp8"}, gb/2 + smolEmbedding, 2},
		"fp8 by its newer name":   {smol, gb, fleet.Flags{Quantization: "fp8_per_tensor"}, gb/2 + smolEmbedding, 2},
		"another method":          {smol, gb, fleet.Flags{Quantization: "bitsandbytes"}, 0, 2},
		"quantized already":       {with(`"quantization_config": {"quant_method": "fp8"}`), gb, fleet.Flags{Quantization: "fp8"}, gb, 2},
		"by formula":              {smol, 0, fleet.Flags{}, 2 * smolParameters, 2},
		"by formula, untied":      {with(`"tie_word_embeddings": false`), 0, fleet.Flags{}, 2 * (smolParameters + smolEmbedding), 2},
		"no formula for experts":  {with(`"num_local_experts": 8`), 0, fleet.Flags{}, 0, 2},
		"no formula for vision":   {with(`"vision_config": {}`), 0, fleet.Flags{}, 0, 2},
		"no formula if quantized": {with(`"quantization_config": {}`), 0, fleet.Flags{}, 0, 2},
	} {
		t.Run(name, func(t *testing.T) {
			got := shapeOf(t, tc.config, tc.stored, tc.flags)
			if got.WeightBytes != tc.weights || got.ValueBytes != tc.valueBytes {
				t.Errorf("%d bytes in values of %d, want %d in values of %d", got.WeightBytes, got.ValueBytes, tc.weights, tc.valueBytes)
			}
		})
	}
}

func TestOneCopyOfTheWeightsIsCounted(t *testing.T) {
	for name, tc := range map[string]struct {
		sizes map[string]int64
		want  int64
	}{
		"consolidated and sharded": {map[string]int64{"consolidated.safetensors": 30, "model-1-of-2.safetensors": 10, "model-2-of-2.safetensors": 21}, 30},
		"two formats":              {map[string]int64{"model.safetensors": 10, "pytorch_model.bin": 11, "original/model.safetensors": 12}, 10},
		"left by training":         {map[string]int64{"pytorch_model.bin": 11, "optimizer.bin": 40, "training_args.bin": 1}, 11},
		"a shard missing":          {map[string]int64{"model-00001-of-00003.safetensors": 10, "model-00003-of-00003.safetensors": 10}, 0},
		"a shard empty":            {map[string]int64{"a.safetensors": 10, "b.safetensors": 0}, 0},
		"none":                     {map[string]int64{"config.json": 10}, 0},
	} {
		if got := weightsAmong(tc.sizes); got != tc.want {
			t.Errorf("%s: got %d, want %d", name, got, tc.want)
		}
	}
}

func FuzzShape(f *testing.F) {
	f.Add(smol, `[{"path": "model.safetensors", "size": 10}]`)
	f.Add(`{"text_config": {"text_config": {"layer_types": [{}], "n_head": 1e300}}, "x": NaN}`, `[{"path": "a.bin", "size": -1}]`)
	f.Fuzz(func(t *testing.T, text, listing string) {
		c, err := parseConfig([]byte(text))
		if err != nil {
			return
		}
		s := checkpoint{c, weightsAmong(parseListing([]byte(listing)))}.shape(fleet.Flags{Quantization: "fp8"})
		if min(s.Heads, s.KVHeads, s.Layers, s.HeadDim, s.LatentDim, s.MaxLen) < 0 || s.WeightBytes < 0 {
			t.Errorf("a negative size in %+v", s)
		}
	})
}
