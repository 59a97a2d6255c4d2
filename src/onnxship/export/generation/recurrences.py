"""The recurrences of state-space and linear-attention layers, in a form that exports for any length.

transformers runs them as Python loops over tokens or chunks, which a tracer unrolls for one length. Here each
is a scan over the tokens, which becomes ONNX's Scan. They take the place of transformers' functions of the
same names, which all of its models with such layers share.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

from torch import Tensor, nn
from torch._higher_order_ops import scan
from torch.nn.functional import softplus

from onnxship.export.network import patching, source_globals

StateAndOutput = tuple[Tensor, Tensor]


def as_scans(model: nn.Module) -> AbstractContextManager[None]:
    scans = mamba_scan_forward, mamba2_scan_forward, torch_chunk_gated_delta_rule
    return patching(source_globals(model), {function.__name__: function for function in scans})


def has_delta_rule(model: nn.Module) -> bool:
    return any(torch_chunk_gated_delta_rule.__name__ in source for source in source_globals(model))


def mamba_scan_forward(
    module: Any, x: Tensor, dt: Tensor, b: Tensor, c: Tensor, gate: Tensor, cache: Any, **_: Any
) -> Tensor:
    """Mamba's selective scan. `x`, `dt` and `gate` are [batch, channels, tokens]."""
    rates = -module.A_log.detach().exp()

    def step(state: Tensor, x: Tensor, dt: Tensor, b: Tensor, c: Tensor) -> StateAndOutput:
        state = state * (dt * rates).exp() + x * b
        return state, state @ c

    inputs = x.transpose(1, 2)[..., None]
    steps = softplus(dt.transpose(1, 2) + module.dt_proj.bias)[..., None]
    before = cache.get_recurrent_state(module.layer_idx)
    after, y = _over_tokens(step, before, inputs * steps, steps, b[:, :, None], c[..., None])
    cache.update_recurrent_state(after, module.layer_idx)
    return (y[..., 0].transpose(1, 2) + x * module.D[:, None]) * nn.functional.silu(gate)


def mamba2_scan_forward(
    module: Any, x: Tensor, b: Tensor, c: Tensor, dt: Tensor, cache: Any, **_: Any
) -> Tensor:
    """Mamba-2's. Its state is [batch, heads, features, state size], and groups of heads share `b` and `c`."""

    def step(state: Tensor, x: Tensor, decay: Tensor, b: Tensor, c: Tensor) -> StateAndOutput:
        state = state * decay + x * b
        return state, state @ c

    x = x.unflatten(2, (module.num_heads, -1))
    b, c = (_for_each_head(it.unflatten(2, (module.n_groups, -1)), module.num_heads) for it in (b, c))
    steps = softplus(dt + module.dt_bias).clamp(*module.time_step_limit)
    decay = (steps * -module.A_log.exp()).exp()[..., None, None]
    before = cache.get_recurrent_state(module.layer_idx)
    after, y = _over_tokens(
        step, before, (x * steps[..., None])[..., None], decay, b[..., None, :], c[..., None]
    )
    cache.update_recurrent_state(after, module.layer_idx)
    return (y[..., 0] + x * module.D[:, None]).flatten(2)


def torch_chunk_gated_delta_rule(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    g: Tensor,
    beta: Tensor,
    initial_state: Tensor,
    use_qk_l2norm_in_kernel: bool = False,
    **_: Any,
) -> tuple[Tensor, Tensor]:
    """The gated delta rule. Its state is [batch, heads, key features, value features]."""

    def step(state: Tensor, q: Tensor, k: Tensor, v: Tensor, decay: Tensor, rate: Tensor) -> StateAndOutput:
        state = state * decay
        state = state + k.transpose(2, 3) * ((v - k @ state) * rate)
        return state, q @ state

    if use_qk_l2norm_in_kernel:
        query, key = (it * (it.square().sum(-1, keepdim=True) + 1e-6).rsqrt() for it in (query, key))
    query, key = (_for_each_head(it, value.shape[2]) for it in (query * query.shape[-1] ** -0.5, key))
    rows = (it[..., None, :] for it in (query, key, value, g.exp()[..., None], beta[..., None]))
    after, y = _over_tokens(step, initial_state, *rows)
    return y[..., 0, :], after


def _over_tokens(step: Callable[..., StateAndOutput], state: Tensor, *inputs: Tensor) -> StateAndOutput:
    """The last state, and the outputs. Those and the inputs are [batch, tokens, ...]."""
    # The exporter cannot trace the gradient of a scan whose length varies.
    by_token = [it.detach().transpose(0, 1).contiguous() for it in inputs]
    state, outputs = scan(lambda state, token: step(state, *token), state.detach(), by_token)
    return state, outputs.transpose(0, 1)


def _for_each_head(by_group: Tensor, heads: int) -> Tensor:
    return by_group.repeat_interleave(heads // by_group.shape[2], dim=2)
