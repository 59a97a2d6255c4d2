"""Small models of many architectures that generate. The product has no list of them."""

import pytest
import transformers as hf

from support import checkpoints
from support.checkpoints import ENDS, SEQ2SEQ, SMALL, VOCABULARY
from support.steps import Steps, assert_card_generates_as

pytestmark = pytest.mark.slow
DECODER = (
    SMALL | ENDS | {"vocab_size": len(VOCABULARY), "max_position_embeddings": 64, "num_hidden_layers": 2}
)
GROUPED = {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 8}
MIXED_WINDOWS = {"sliding_window": 12, "layer_types": ["sliding_attention", "full_attention"]}
DECODERS = {
    "gpt2": {},
    "gpt_neo": {"attention_types": [[["global", "local"], 1]], "window_size": 12},
    "gpt_neox": {},
    "gptj": {"rotary_dim": 8},
    "gpt_bigcode": {},
    "opt": {"ffn_dim": 64, "word_embed_proj_dim": 32},
    "bloom": {},
    "falcon": {},
    "phi": {},
    "phi3": {},
    "qwen3": GROUPED,
    "gemma2": GROUPED | MIXED_WINDOWS,
    "gemma3_text": GROUPED | MIXED_WINDOWS,
    "mixtral": GROUPED | {"num_local_experts": 4},
}
PAIRS = {
    "bart": SEQ2SEQ | {"max_position_embeddings": 64},
    "marian": SEQ2SEQ | {"max_position_embeddings": 64},
    "m2m_100": SEQ2SEQ | {"max_position_embeddings": 64},
    "mt5": ENDS | {"vocab_size": len(VOCABULARY), "d_model": 32, "d_kv": 16, "d_ff": 64, "num_layers": 2},
}


@pytest.mark.parametrize("kind", [*DECODERS, *PAIRS])
def test_an_architecture_ships_with_its_cache(kind, tmp_path):
    auto, sizes = (
        (hf.AutoModelForSeq2SeqLM, PAIRS[kind])
        if kind in PAIRS
        else (hf.AutoModelForCausalLM, DECODER | DECODERS[kind])
    )
    checkpoints.save_text(auto.from_config(hf.AutoConfig.for_model(kind, **sizes)), tmp_path / kind)

    steps = Steps.of(tmp_path / kind, out=tmp_path / "out", max_samples=8, max_length=64, threads=1)

    assert_card_generates_as(auto.from_pretrained(tmp_path / kind), steps)
    assert steps.verdict("int8").figures[0].name == "perplexity_rise"


@pytest.mark.parametrize("variant", ["int8", "q4", "fp16"])
def test_a_mixtures_experts_are_stored_at_the_lower_precision(variant, tiny):
    loose = {"perplexity_rise": 1, "relative_error": 1}
    steps = Steps.of(tiny("mixture"), variants="int8,q4,fp16", budget=loose, max_samples=8, threads=1)
    verdict = steps.verdict(variant)
    assert verdict.released and verdict.recipe.converted > 0.9
    if variant != "fp16":
        ran = {bool(trial.speedup) for trial in verdict.recipe.search.trials}
        assert ran == {True}, "every recipe runs, though some experts get no token"
