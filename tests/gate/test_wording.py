import pytest

from onnxship.core.manifest import Figure
from onnxship.gate.wording import measured


@pytest.mark.parametrize(
    ("name", "value", "text"),
    [("move_accuracy", 0.95, "95.00%"), ("move_accuracy", 95, "95"), ("perplexity_rise", 1.5, "150.00%")],
)
def test_only_shares_are_shown_as_percentages(name, value, text):
    assert measured(Figure(name=name, output="y", value=value, count=1, unit="rows")) == text
