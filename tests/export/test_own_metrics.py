"""The user's metrics and skipped samples, on answers whose errors are known."""

import pytest
import torch

from onnxship import Graph, Metric
from onnxship.core.errors import BadInput
from onnxship.export.factory.building import measure_of
from onnxship.export.factory.calls import pack_label, scorer
from onnxship.gate.budget import Budget
from onnxship.gate.cases import Case, Cases, read_case
from onnxship.gate.judge import judge
from onnxship.runtimes.onnx_runtime import OnnxRuntime
from support.factories import factory_steps

ROWS = 21


@pytest.fixture
def judged(tmp_path):
    """In row n, the file's second score is n too high. It wins from 16 on, and the odd rows' label is 1."""
    cases = Cases(tmp_path)
    for n in range(ROWS):
        inputs, outputs = {"n": torch.tensor([n]).numpy()}, {"y": torch.tensor([[15.5, 0]]).numpy()}
        cases.add(n, Case.of("held-out", inputs, outputs, {}, pack_label(n % 2)))

    def figure(*arguments, **options):
        metric = Metric("own", *arguments, **options)
        measure = measure_of(Graph(name="net", module=None, outputs=["y"], metrics=[metric]))
        measure = measure.with_scorers({"own": scorer(metric)})

        def file(inputs):
            return {"y": torch.tensor([[15.5, inputs["n"].item()]]).numpy()}

        figures = judge(file, cases, measure, Budget(measure.limits, {})).figures
        return next(figure for figure in figures if figure.name == "own")

    return figure


def error(outputs, reference):
    return (outputs["y"] - reference["y"]).max()


@pytest.mark.parametrize(("summary", "value"), [("mean", 10), ("p50", 10), ("p92.5", 18.5), ("max", 20)])
def test_the_limit_binds_the_summary(judged, summary, value):
    figure = judged(error, summary=summary, higher_is_better=False, limit=15)
    assert (figure.value, figure.count, figure.passed) == (value, ROWS, value < 15)


def test_each_value_of_a_tensor_counts(judged):
    figure = judged(lambda ours, theirs: theirs["y"] - ours["y"], summary="p25")
    assert (figure.value, figure.count, figure.unit) == (-9.75, 2 * ROWS, "values")


def test_only_the_moves_that_pytorch_got_right_count(judged):
    def kept(outputs, reference, label):
        return outputs["y"].argmax() == label if reference["y"].argmax() == label else None

    figure = judged(kept, against="both", limit=0.9)
    assert (figure.value, figure.count, figure.passed) == (8 / 11, 11, False)


def test_a_check_without_a_value_fails(judged):
    assert not judged(lambda *_: None, limit=0).passed


def test_on_labels_pytorch_gets_the_same_summary(judged):
    options = {"against": "labels", "summary": "max", "higher_is_better": False}
    figure = judged(lambda outputs, label: outputs["y"][0, label], **options)
    assert (figure.value, figure.reference, figure.interval) == (19, 15.5, None)
    with pytest.raises(BadInput, match="gave 2 values for a sample"):
        judged(lambda outputs, label: outputs["y"], **options)


CHAIN = """
    def fed(keeps):
        return lambda sample, outputs: {"x": outputs["y"]} if keeps(sample, outputs["y"]) else None

    def chain():
        samples = [{"x": torch.full((2, 2 + n % 5, 32), float(n))} for n in range(12)]
        even = fed(lambda sample, y: sample["x"].max() % 2 == 0 and y.any())
        second = graph(name="second", after="net", samples=None, feed=even)
        third = graph(name="third", after="second", samples=None, feed=fed(lambda *_: True), labels=range(12))
        return [graph(samples=samples), second, third]
"""


def test_a_skipped_sample_is_gone_for_the_rest_of_the_chain_and_labels_keep_their_samples(tmp_path):
    exported = factory_steps(tmp_path, "chain()", CHAIN, variants="fp32").exported
    cases = [read_case(path) for path in exported.cases("third").in_order("tuning", "held-out")]
    assert [case.origin["net/x"].max() for case in cases] == [*range(0, 12, 2)]
    assert [case.header.truth for case in cases] == [*map(pack_label, range(0, 12, 2))]
    assert exported.notes == ["The feed of second skips 6 of 12 samples."]

    def reason(factor):
        def opened(name):
            model = OnnxRuntime(1).open(exported.graph(name))
            return lambda inputs: {"y": model(inputs)["y"] * factor}

        chain = exported.open_pipeline().end_to_end("third", opened)
        return judge(chain, exported.cases("third"), exported.pipeline.measures["third"], None).reason

    assert reason(1) is None and "'second' skips a sample that it keeps behind PyTorch" in reason(0)
