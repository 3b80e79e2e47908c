package modelinfo

import (
	"cmp"
	"math"
	"slices"
	"strings"

	"launcherd/internal/fleet"
)

// shape is the checkpoint as an engine with the given flags will load it.
func (c checkpoint) shape(flags fleet.Flags) fleet.Shape {
	valueBytes := dtypeBytes(flags.Dtype)
	return fleet.Shape{
		Heads:       c.config.heads(),
		KVHeads:     c.config.kvHeads(),
		Layers:      c.config.layers(),
		HeadDim:     c.config.headDim(),
		LatentDim:   c.config.latentDim(),
		ValueBytes:  valueBytes,
		WeightBytes: c.weightBytes(flags, valueBytes),
		MaxLen:      c.config.maxLen(),
		LongRoPE:    c.config.longRoPE(),
		PartialKV:   c.config.partialKV(),
		Encoder:     c.config.encoder(),
	}
}

func (c config) heads() int { return c.count("num_attention_heads", "n_head", "n_heads", "num_heads") }
func (c config) layers() int {
	return c.count("num_hidden_layers", "n_layer", "n_layers", "num_layers")
}
func (c config) hidden() int { return c.count("hidden_size", "n_embd", "n_embed", "d_model", "dim") }

func (c config) kvHeads() int {
	if c["multi_query"] == true && c["new_decoder_architecture"] != true { // StarCoder and the first Falcons
		return 1
	}
	return cmp.Or(
		c.count("n_head_kv", "num_kv_heads", "num_key_value_heads", "multi_query_group_num", "num_attention_groups"),
		c.section("attn_config").count("kv_n_heads"),
		c.heads(),
	)
}

func (c config) headDim() int {
	if dim := c.count("head_dim", "hidden_size_per_head"); dim > 0 || c.heads() == 0 {
		return dim
	}
	return c.hidden() / c.heads()
}

func (c config) latentDim() int {
	if rank := c.count("kv_lora_rank"); rank > 0 {
		return rank + c.count("qk_rope_head_dim")
	}
	return 0
}

var countedRoPE = []string{"llama3", "yarn", "deepseek_yarn", "deepseek_llama_scaling"}

// maxLen is vLLM's default context: the least of the lengths given, stretched by
// those kinds of RoPE scaling that have not been counted in already. A LongRoPE
// model keeps to its original length unless it is asked for more.
func (c config) maxLen() int {
	length := 0
	for _, key := range []string{
		"max_position_embeddings", "n_positions", "max_seq_len", "seq_length",
		"max_target_positions", "max_sequence_length", "max_seq_length", "seq_len",
	} {
		if n := c.count(key); n > 0 && (length == 0 || n < length) {
			length = n
		}
	}
	length = cmp.Or(c.count("model_max_length"), length)

	rope := c.section("rope_parameters", "rope_scaling")
	kind := rope.word("rope_type", "type")
	factor, _ := rope["factor"].(float64)
	switch {
	case c.longRoPE():
		return cmp.Or(c.count("original_max_position_embeddings"), length)
	case !slices.Contains(countedRoPE, kind) && factor > 1 && !strings.Contains(c.word("model_type"), "gemma3"):
		return int(min(float64(length)*factor, math.MaxInt32))
	}
	return length
}

func (c config) longRoPE() bool {
	kind := c.section("rope_parameters", "rope_scaling").word("rope_type", "type")
	return kind == "longrope" || kind == "su"
}

// partialKV reports whether some layer caches less than every token.
func (c config) partialKV() bool {
	if c.irregular() || c.count("num_kv_shared_layers") > 0 {
		return true
	}
	if kinds, ok := c["layer_types"].([]any); ok {
		return slices.ContainsFunc(kinds, func(kind any) bool { return kind != "full_attention" && kind != "attention" })
	}
	window := c.count("sliding_window", "attention_chunk_size")
	return window > 0 && c["use_sliding_window"] != false && (c.maxLen() == 0 || window < c.maxLen())
}

// irregular reports whether there are state-space, linear-attention or pruned layers.
func (c config) irregular() bool {
	return c.has("mamba_d_state", "state_size", "ssm_state_size", "hybrid_override_pattern", "layers_block_type",
		"linear_attn_config", "full_attention_interval", "attn_type_list", "full_attn_idxs", "block_configs", "compress_ratios")
}

func (c config) encoder() bool {
	family := c.word("model_type")
	bert := strings.Contains(family, "bert") || slices.Contains([]string{"mpnet", "electra", "new", "gte"}, family)
	return bert && c["is_decoder"] != true || c["is_causal"] == false || c["use_bidirectional_attention"] == true
}

// denseParameters counts the parameters of a Llama-style model. It is zero for any
// other kind, where the formula would be far out.
func (c config) denseParameters() float64 {
	gated := c.word("hidden_act") == "silu" || strings.HasPrefix(c.word("model_type"), "gemma")
	more := c.has("num_experts", "num_local_experts", "n_routed_experts", "moe_num_experts", "kv_lora_rank", "vision_config", "audio_config")
	var (
		hidden    = float64(c.hidden())
		layers    = float64(c.layers())
		attention = 2 * hidden * float64(c.heads()+c.kvHeads()) * float64(c.headDim())
		mlp       = 3 * hidden * float64(c.count("intermediate_size"))
	)
	if !gated || more || c.irregular() || layers*attention*mlp*c.embeddingParameters() == 0 {
		return 0
	}
	return c.embeddingParameters() + layers*(attention+mlp+2*hidden) + hidden
}

// embeddingParameters counts the input embedding and, unless it is the same one, the output's.
func (c config) embeddingParameters() float64 {
	one := float64(c.count("vocab_size")) * float64(c.hidden())
	if c["tie_word_embeddings"] == false {
		return 2 * one
	}
	return one
}
