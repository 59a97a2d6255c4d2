"""`genai_config.json`: a decoder's sizes, and its generation config in onnxruntime-genai's terms."""

import re
from pathlib import Path
from typing import Any

from onnxship.core.model_files import read_json
from onnxship.core.tensors import is_cache

CONFIG = "genai_config.json"
ASSUMED_CONTEXT = 32768
LONGEST_BUFFER = 8192
"""A shared cache is allocated whole, for so many tokens unless the caller sets max_length."""
NO_TOKEN = -1
"""The padding of a checkpoint that has no token for it alone. onnxruntime-genai's tokenizer skips it."""
CARRIED = {
    "do_sample": False,
    "temperature": 1.0,
    "top_k": 50,
    "top_p": 1.0,
    "repetition_penalty": 1.0,
    "no_repeat_ngram_size": 0,
    "min_length": 0,
    "num_beams": 1,
    "length_penalty": 1.0,
    "early_stopping": False,
    "num_return_sequences": 1,
}
"""The settings that both libraries have, with transformers' defaults, since some of the other's differ."""
LACKING: dict[str, object] = {
    "bad_words_ids": [],
    "begin_suppress_tokens": [],
    "constraints": [],
    "dola_layers": None,
    "encoder_no_repeat_ngram_size": 0,
    "encoder_repetition_penalty": 1,
    "exponential_decay_length_penalty": None,
    "force_words_ids": [],
    "guidance_scale": 1,
    "min_new_tokens": 0,
    "num_beam_groups": 1,
    "penalty_alpha": 0,
    "sequence_bias": [],
    "stop_strings": [],
    "suppress_tokens": [],
    "token_healing": False,
    "watermarking_config": None,
}
"""The settings that change transformers' tokens and that it lacks, each with the value that does nothing."""
LACKING_IN_SAMPLING = {
    "epsilon_cutoff": 0,
    "eta_cutoff": 0,
    "min_p": 0,
    "num_beams": 1,
    "top_h": None,
    "typical_p": 1,
}


def genai_config(release: Path, file: str) -> dict[str, Any]:
    """The sizes come from the graph, and the tokens and the search from the release's own configs."""
    import onnx_ir as ir

    from onnxship.core.graph_files import describe_tensor

    graph = ir.load(release / file).graph
    inputs, outputs = (list(map(describe_tensor, values)) for values in (graph.inputs, graph.outputs))
    past = [tensor for tensor in inputs if is_cache(tensor.name)]
    by_layer = all(re.fullmatch(r"[^.]+\.[^.]+\.(key|value)", tensor.name) for tensor in past)
    if not by_layer or len({tuple(tensor.shape) for tensor in past}) != 1:
        raise ValueError("it is not a decoder alone with keys and values of one shape in every layer")
    model, generation = read_json(release / "config.json"), generation_settings(release)
    length = model.get("max_position_embeddings") or model.get("n_positions") or ASSUMED_CONTEXT
    _, heads, _, width = past[0].shape
    shares = any(node.op_type == "GroupQueryAttention" for node in graph)
    decoder = {
        "filename": file,
        "num_hidden_layers": len(past) // 2,
        "num_key_value_heads": heads,
        "head_size": width,
    }
    search = {name: generation.get(name, default) for name, default in CARRIED.items()}
    search["early_stopping"] = search["early_stopping"] is True  # transformers also takes "never".
    return {
        "model": {
            "type": "decoder",
            "context_length": length,
            "vocab_size": outputs[0].shape[-1],
            **_special_tokens(generation, read_json(release / "tokenizer.json")),
            "decoder": decoder,
        },
        "search": {
            "max_length": min(length, LONGEST_BUFFER) if shares else length,
            "past_present_share_buffer": shares,
            **search,
        },
    }


def generation_settings(release: Path) -> dict[str, Any]:
    """What the generation config sets."""
    return {name: it for name, it in read_json(release / "generation_config.json").items() if it is not None}


def lost_settings(generation: dict[str, Any]) -> list[str]:
    """The settings with which onnxruntime-genai would write another text than transformers."""
    lacking = LACKING | LACKING_IN_SAMPLING if generation.get("do_sample") else LACKING
    return [name for name, idle in lacking.items() if generation.get(name, idle) != idle]


def _special_tokens(generation: dict[str, Any], tokenizer: dict[str, Any]) -> dict[str, Any]:
    """The ids of the start, the end and the padding.

    onnxruntime-genai takes no attention mask: it drops the pad token from a prompt, or token 0 if none is
    named. So the pad token must be a special one that no prompt holds.
    """
    tokens = {name: generation[name] for name in ("bos_token_id", "eos_token_id") if name in generation}
    vocabulary = tokenizer.get("model", {})
    in_texts = [token for it in tokens.values() for token in (it if isinstance(it, list) else [it])]
    unused = [
        token["id"]
        for token in tokenizer.get("added_tokens", [])
        if token.get("special")
        and token["id"] not in (*in_texts, vocabulary.get("unk_id"))
        and token["content"] != vocabulary.get("unk_token")
    ]
    pad = generation.get("pad_token_id")
    return tokens | {"pad_token_id": pad if pad in unused else NO_TOKEN}
