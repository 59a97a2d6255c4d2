from hypothesis import given
from hypothesis import strategies as st

from onnxship.checkpoint.forms.keys import WRAPPERS, looks_wrapped, unwrap

parts = st.sampled_from(["model", "module", "encoder", "layer", "0", "1", "dense"])
models = st.sets(st.lists(parts, max_size=3).map(lambda path: ".".join([*path, "weight"])), min_size=1).map(
    lambda names: names | {"classifier.weight", "body.embeddings.weight"}
)
prefixes = st.lists(st.sampled_from(["module", "model", "net", *sorted(WRAPPERS)]), max_size=3).map(
    lambda path: "".join(f"{part}." for part in path)
)


@given(models, prefixes, st.booleans())
def test_any_wrapping_is_undone_even_beside_a_child_called_module(names, prefix, compiled_inside):
    inner = {name: name.replace(".", "._orig_mod.", compiled_inside) for name in names}
    stored = {prefix + wrapped: name for name, wrapped in inner.items()}

    unwrapped = unwrap(stored, names)

    assert (unwrapped.names, unwrapped.rival) == (stored, None)
    assert looks_wrapped(stored, "bert") or not (prefix or compiled_inside)


@given(models)
def test_a_second_copy_of_the_model_is_noticed(names):
    unwrapped = unwrap([f"{owner}.{name}" for owner in ("student", "teacher") for name in names], names)
    assert (unwrapped.prefix, unwrapped.rival) == ("student.", "teacher.")


def test_ddp_around_each_part():
    stored = {"body.module.dense.weight": "body.dense.weight", "head.module.weight": "head.weight"}
    assert unwrap(stored, stored.values()).names == stored


def test_a_models_own_common_prefix_is_no_reason_to_look():
    assert not looks_wrapped(["model.embed_tokens.weight", "model.layers.0.mlp.weight"], "llama")
    assert not looks_wrapped(["bert.embeddings.weight", "bert.encoder.weight"], "bert")
    assert not looks_wrapped(["model.norm.weight", "model.layers.0.mlp.weight", "score.weight"], "llama")
