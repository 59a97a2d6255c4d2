"""An export that fails or differs says where."""

import pytest
import torch
from torch import nn

from onnxship.core.errors import ExportFailed
from onnxship.export import difference, routes, tracing
from support.tracing import convert


class Inner(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function, self.calls, self.last = function, 0, None
        self.register_buffer("average", torch.zeros(4))

    def forward(self, x):
        return self.function(self, x)


@pytest.fixture
def refusal(tmp_path, monkeypatch):
    """The message for a network with `function` in its middle. The two quickest routes are tried."""

    def message(function, **tried):
        tried = tried or {"torch.export": routes.torch_export, "torchscript": routes.torchscript_export}
        monkeypatch.setattr(tracing, "routes_for", lambda opset: tried)
        with pytest.raises(ExportFailed) as raised:
            convert(nn.Sequential(nn.Linear(4, 4), Inner(function), nn.Tanh()), tmp_path)
        return str(raised.value)

    return message


def place(function, line):
    """The module, and the line that many below the function's first."""
    return f"in function.1 (Inner), at {__file__}:{function.__code__.co_firstlineno + line}: "


def thinned(self, x):
    torch.cumsum(x, dim=1)  # No graph has this, and no output needs it.
    if x.shape[1] > 20:
        x = x[:, ::2]
    return x.mean(dim=1)


def test_a_graph_that_does_not_load_gives_the_line_and_the_whole_cause(refusal):
    def forward(self, x):  # torch's exporter notes only the lines of functions with this name.
        spectrum = torch.stft(x.flatten(1), 4, 2, window=torch.ones(4), return_complex=True)
        return torch.istft(spectrum, 4, 2, window=torch.ones(4))

    message = refusal(forward)
    assert place(forward, 2) + "return torch.istft(spectrum, 4, 2, window=torch.ones(4))\n" in message
    assert "of operator (ScatterND) in node" in message and ") is invalid\n" in message
    assert "torchscript: STFT does not currently support complex types\n" in message


def test_code_that_cannot_be_traced_is_shown_once_for_the_routes_that_share_it(refusal):
    def by_sign(self, x):
        if x.sum() > 0:
            return x
        return -x

    message = refusal(by_sign, first=routes.torch_export, second=routes.symbolic_sizes_export)
    assert "first, second: Could not guard on data-dependent expression" in message
    assert message.count(place(by_sign, 1) + "if x.sum() > 0:") == 1


def test_the_line_that_a_frozen_branch_left_out_is_where_the_graph_first_differs(refusal):
    assert f"it first differs {place(thinned, 3)}x = x[:, ::2]\n" in refusal(thinned)


def test_a_graph_that_does_not_run_first_differs_before_the_node_that_fails(refusal):
    def numbered(self, x):
        positions = torch.arange(len(range(x.shape[1])))
        return x + positions[:, None]

    message = refusal(numbered)
    assert f"it first differs {place(numbered, 1)}positions = " in message
    assert "Attempting to broadcast an axis by a dimension other than 1. 7 by 8\n" in message


def test_the_refusal_stands_when_the_difference_cannot_be_looked_for(refusal, monkeypatch):
    monkeypatch.setattr(difference, "MOST_RECORDED_BYTES", 100)
    message = refusal(thinned, torchscript=routes.torchscript_export)
    assert "worst on x [1, 40, 4]" in message and "first differs" not in message


def smoothed(self, x):
    self.average.copy_((self.average + x.mean(dim=(0, 1))) / 2)
    return x - self.average


def after_the_last(self, x):
    before, self.last = self.last, x.mean(dim=(0, 1))
    return x if before is None else x - before


@pytest.mark.parametrize(
    ("function", "state"), [(smoothed, "buffer 'average'"), (after_the_last, "attribute 'last'")]
)
def test_state_that_is_kept_between_calls_is_named_with_the_fix(function, state, refusal):
    message = refusal(function)
    assert f"keeps state between calls, in the {state} of function.1 (Inner). " in message
    assert "as an input, and return its new value as an output" in message


def test_a_counter_that_changes_no_answer_is_not_blamed(refusal):
    def counted(self, x):
        self.calls += 1
        return thinned(self, x)

    message = refusal(counted, torchscript=routes.torchscript_export)
    assert "keeps state" not in message and "x = x[:, ::2]" in message
