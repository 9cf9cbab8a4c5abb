"""Writes SmolLM2's bfloat16 weights as a GGUF file in Q8_0. Arguments: OUT config.json tokenizer.json model.safetensors."""

import json
import sys
from pathlib import Path

import gguf
import numpy as np
import safetensors

out, config_file, tokenizer_file, weights_file = map(Path, sys.argv[1:])
config, tokenizer = json.loads(config_file.read_bytes()), json.loads(tokenizer_file.read_bytes())
layers, heads = config["num_hidden_layers"], config["num_attention_heads"]
head_width = config["hidden_size"] // heads

writer = gguf.GGUFWriter(out, "llama")
writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
writer.add_block_count(layers)
writer.add_context_length(config["max_position_embeddings"])
writer.add_embedding_length(config["hidden_size"])
writer.add_feed_forward_length(config["intermediate_size"])
writer.add_head_count(heads)
writer.add_head_count_kv(config["num_key_value_heads"])
writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
writer.add_rope_freq_base(config["rope_theta"])
writer.add_rope_dimension_count(head_width)

vocabulary, special = tokenizer["model"]["vocab"], {token["content"] for token in tokenizer["added_tokens"]}
tokens = sorted(vocabulary, key=vocabulary.get)
writer.add_tokenizer_model("gpt2")
writer.add_tokenizer_pre("smollm")
writer.add_token_list(tokens)
writer.add_token_types([gguf.TokenType.CONTROL if token in special else gguf.TokenType.NORMAL for token in tokens])
writer.add_token_merges([merge if isinstance(merge, str) else " ".join(merge) for merge in tokenizer["model"]["merges"]])
writer.add_bos_token_id(config["bos_token_id"])
writer.add_eos_token_id(config["eos_token_id"])

names, Q8_0 = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, layers), gguf.GGMLQuantizationType.Q8_0
for name, tensor in sorted(safetensors.deserialize(weights_file.read_bytes())):
    assert tensor["dtype"] == "BF16", name
    values = (np.frombuffer(tensor["data"], np.uint16).astype(np.uint32) << 16).view(np.float32).reshape(tensor["shape"])
    if name.endswith(("q_proj.weight", "k_proj.weight")):  # llama.cpp rotates neighbours, and transformers a head's two halves.
        values = values.reshape(-1, 2, head_width // 2, values.shape[1]).swapaxes(1, 2).reshape(values.shape)
    name = names.get_name(name, try_suffixes=(".weight",))
    if values.ndim == 2:
        writer.add_tensor(name, gguf.quantize(values, Q8_0), raw_dtype=Q8_0)
    else:
        writer.add_tensor(name, values)
writer.write_header_to_file()
writer.write_kv_data_to_file()
writer.write_tensors_to_file()
writer.close()
