import numpy as np
import pytest

from onnxship.core.errors import BadInput, ExportFailed, GateRefused
from onnxship.gate.cases import read_case
from onnxship.runtimes.onnx_runtime import OnnxRuntime
from onnxship.verify.vectors import check_vectors, read_vectors
from support.factories import factory_steps


@pytest.fixture
def steps(tmp_path):
    return lambda *code, **options: factory_steps(tmp_path, *code, **options)


def refusal(steps):
    with pytest.raises(BadInput) as refused:
        steps.exported  # noqa: B018
    return str(refused.value)


@pytest.mark.parametrize(
    ("returned", "cause"),
    [
        ("Net()", "returned Net"),
        ("[graph(), graph(name='net_quantized')]", "share a file"),
        ("[graph(outputs='y')]", "list of different names"),
        ("[graph(outputs=['y', 'z'])]", "but its module returns (Tensor)"),
        ("[graph(outputs=['x'])]", "an input and an output"),
        ("[graph(samples=[])]", "has no samples"),
        ("[graph(samples=[torch.ones(2)])]", "is a Tensor"),
        ("[graph(samples=[{'input': torch.ones(2)}])]", "does not fit forward(x)"),
        ("[graph(samples=[{'x': 'text'}])]", "has a str as 'x'"),
        (
            "[graph(samples=[*rows(1), {'x': torch.ones(2, 32)}])]",
            "Sample 2 of 'net' has x (float32, 2 axes)",
        ),
        ("[graph(samples=[{'x': torch.ones(2, 3, 5)}])]", "return self.layer(x)"),
        ("[graph(axes={'xs': {0: 'B'}})]", "name 'xs', which is no input or output. Did you mean 'x'?"),
        ("[graph(axes={'x': {3: 'B'}})]", "axis 3 of x, which has 3 axes"),
        ("[graph(axes={'x': {0: 'B', 1: 'B'}})]", "it is 3 where B is 2"),
        ("[graph(axes={'x': {0: 'B', 1: 'T = B + K'}})]", "no axis has that label"),
        ("[graph(axes={'x': {0: 'B', 1: 'T = 1 + B'}})]", "it is 2, not 3"),
        ("[graph(after='encoder')]", "not among the graphs before it"),
        ("[graph(variants=['int4'])]", "Did you mean 'int8'?"),
        ("[graph(metrics=[Metric('hits', len, against='labels')])]", "has no labels"),
        ("[graph(metrics=[Metric('kept', len, against='both')])]", "has no labels"),
        ("[graph(metrics=[Metric('drift', len, summary=95)])]", 'a percentile such as "p99"'),
        ("[graph(metrics=[Metric('drift', len, summary='max')])]", "set higher_is_better=False"),
        ("[graph(), graph(name='next', after='net', feed=lambda *_: None)]", "None for every held-out"),
        ("[graph(labels=[1])]", "end before sample 2"),
        ("[graph(report={'module': Net()})]", "JSON cannot hold"),
    ],
)
def test_a_graph_that_is_described_wrongly(returned, cause, steps):
    assert cause in refusal(steps(returned))


@pytest.mark.parametrize("returned", ["helper.load()", "[graph(samples=(helper.load() for _ in 'a'))]"])
def test_a_failure_shows_the_users_frames_and_no_others(returned, steps, tmp_path):
    (tmp_path / "helper.py").write_text("import torch\ndef load():\n    return torch.load('absent.pt')\n")
    message = refusal(steps(returned, "import helper"))
    files = [line.split('"')[1] for line in message.splitlines() if line.startswith("  File")]
    assert files == [str(tmp_path / "factory.py"), str(tmp_path / "helper.py")]
    assert "FileNotFoundError" in message


def test_an_unknown_budget_is_refused_before_the_tracing(steps):
    assert "Did you mean 'drift'?" in refusal(
        steps("[graph(metrics=[Metric('drift', max)])]", budget={"drif": 2})
    )


def test_a_change_in_a_neighbour_the_checkpoint_or_the_data_is_a_change(steps, tmp_path):
    (tmp_path / "layers").mkdir()
    (tmp_path / ".elsewhere").mkdir()
    (tmp_path / "rows").mkdir()
    (tmp_path / "rows/linked").symlink_to(tmp_path / ".elsewhere")
    seen = []
    for name in ("notes.txt", "layers/blocks.py", ".elsewhere/first.bin"):
        (tmp_path / name).write_text("1")
        seen.append(steps(data=tmp_path / "rows").checkpoint.fingerprints)
    assert [part for part in seen[0] if seen[0][part] != seen[1][part]] == ["code"]
    assert [part for part in seen[1] if seen[1][part] != seen[2][part]] == ["data"]


def test_state_in_a_buffer_is_named_after_every_route_has_traced_it(steps):
    code = """
        class Smoothing(Net):
            def __init__(self):
                super().__init__()
                self.register_buffer("average", torch.zeros(32))
            def forward(self, x):
                self.average = (self.average + x.mean(dim=(0, 1))) / 2
                return self.layer(x - self.average)
    """
    with pytest.raises(ExportFailed, match=r"state between calls, in the buffer 'average' of the top module"):
        steps("[graph(module=Smoothing())]", code).exported  # noqa: B018


def test_an_operator_that_cannot_be_exported_is_named_with_its_module(steps):
    code = """
        class Spectrum(nn.Module):
            def forward(self, x):
                return torch.linalg.eigvalsh(x.mT @ x)
        class Outer(Net):
            def __init__(self):
                super().__init__()
                self.tail = nn.Sequential(nn.ReLU(), Spectrum())
            def forward(self, x):
                return self.tail(self.layer(x))
    """
    with pytest.raises(ExportFailed, match=r"operator aten\.\w*linalg_eig\w+\.\w+ in tail\.1 \(Spectrum\)"):
        steps("[graph(module=Outer())]", code).exported  # noqa: B018


def test_samples_are_split_kept_private_and_their_fixed_axes_are_untested(steps):
    run = steps("[graph(samples=iter(2 * rows(12)))]", variants="fp32")
    release = run.release()

    evidence, (graph,) = release.manifest.evidence, release.manifest.graphs
    assert (evidence.tuning, evidence.held_out) == (3, 9)
    assert graph.outputs[0].shape == ["B", "T", 32]
    assert release.manifest.untested[0] == "axis B of net at any size but 2"
    (vector,) = read_vectors((release.folder / "test_vectors.json").read_bytes()).vectors
    own = [read_case(path).inputs["x"] for path in run.exported.cases("net").paths("held-out", "tuning")]
    assert not np.isin(vector.inputs["x"].as_input(), np.concatenate(own, axis=1)).any()


def test_as_many_samples_tune_as_rows_of_a_data_file(steps):
    evidence = steps("[graph(samples=rows(520))]").exported.evidence
    assert (evidence.tuning, evidence.held_out) == (128, 392)


def test_a_shared_row_that_json_cannot_hold_does_not_spoil_the_vectors(steps):
    code = """
        class Masked(Net):
            def forward(self, x, mask):
                return (self.layer(x) + mask).softmax(dim=-1)
        mask = torch.tensor([-torch.inf] + 31 * [0.0])
    """
    returned = "[graph(module=Masked(), samples=[row | {'mask': mask} for row in rows(3)])]"
    assert (
        check_vectors(steps(returned, code, variants="fp32", share_rows=1).verified.folder, OnnxRuntime(1))
        == []
    )


CHAIN = """
    class Offset(nn.Module):
        def forward(self, y, exact):
            return {"gap": (y - exact) * 1e3 + 1, "best": exact.argmax(dim=-1)}

    def chain():
        first = graph(variants=["fp32", "int8"])
        own = [{"exact": first.module(**sample)} for sample in first.samples]
        outputs = ["gap", "best"]
        return [first, Graph(name="offset", module=Offset(), samples=own, after="net", outputs=outputs)]
"""


def test_a_file_that_passes_alone_fails_if_the_next_graph_magnifies_its_error(steps):
    with pytest.raises(GateRefused, match=r"net_quantized.onnx: cosine of gap .*end to end") as refused:
        steps("chain()", CHAIN).verified  # noqa: B018
    alone = refused.value.verdicts[1].figures[0]
    assert alone.output == "y" and alone.passed


def test_the_users_metric_is_a_budget(steps):
    score = (
        "lambda ours, theirs: 10 + (ours['y'] - theirs['y']).abs().max().log()"  # Undefined without an error.
    )
    drift = f"Metric('drift', {score}, higher_is_better=False)"
    loose = steps(f"[graph(metrics=[{drift}])]", budget={"drift": 1e3}).verdict("int8")
    strict = steps(f"[graph(metrics=[{drift}])]", budget={"int8.drift": -5}).verdict("int8")
    assert loose.passed and next(figure.at_most for figure in loose.figures if figure.name == "drift") == 1e3
    assert not strict.passed and strict.reason.startswith("drift of y")


def test_padding_is_not_skipped_where_no_sample_has_any_and_no_input_is_published(steps):
    code = """
        class Unmasked(Net):
            def forward(self, x, attention_mask, user):
                return self.layer(x.nan_to_num()).mean(dim=1) * attention_mask[:, :1] + user % 2
        def padless(x):
            x[0, 0, 0] = torch.nan
            return dict(x=x, attention_mask=torch.ones(x.shape[:2]).long(), user=torch.tensor([48213377]))
    """
    axes = {name: {0: "B", 1: "T"} for name in ("x", "attention_mask")}
    run = steps(f"[graph(module=Unmasked(), samples=[padless(**row) for row in rows()], axes={axes})]", code)
    assert run.optimized.graphs["net"].passes == []
    assert read_case(run.exported.cases("net").paths("vector")[0]).inputs["user"] == 0


def test_a_verdict_is_not_reused_after_a_metric_is_edited(steps):
    def verdict(score):
        return steps(f"[graph(metrics=[Metric('own', lambda ours, theirs: {score}, limit=0.5)])]").verdict(
            "int8"
        )

    assert verdict(1).passed
    assert verdict(0).reason.startswith("own of y")


@pytest.mark.parametrize(
    ("longest", "shown_at"), [(21, "(21|42)"), (18, "36")], ids=["on a tuning row", "beyond all"]
)
def test_a_branch_that_tracing_froze_fails_every_route(longest, shown_at, steps):
    code = """
        class Thinning(Net):
            def forward(self, x):
                if x.shape[1] > 20:
                    x = x[:, ::2]
                return self.layer(x).mean(dim=1)
    """
    samples = f"[{{'x': torch.randn(1, length, 32)}} for length in range(6, {longest + 1})]"
    with pytest.raises(ExportFailed, match=rf"torch.export.*: .*worst on x \[1, {shown_at}, 32\]"):
        steps(f"[graph(module=Thinning(), samples={samples}, axes={{'x': {{1: 'T'}}}})]", code).exported  # noqa: B018


def test_a_size_that_pytorch_refuses_too_is_not_asked_of_the_file(steps):
    code = """
        class Placed(Net):
            def forward(self, x):
                return self.layer(x) + self.layer.weight[:8][: x.shape[1]]
    """
    assert steps("[graph(module=Placed())]", code, variants="fp32").verdict("fp32").passed


def test_the_seed_changes_which_samples_tune(steps):
    def tuning(seed):
        cases = steps(seed=seed).exported.cases("net")
        return [path.name for path in cases.paths("tuning")]

    usual, other = tuning(0), tuning(1)
    assert len(usual) == len(other) == 6 and usual != other


@pytest.mark.parametrize("option", ["base", "processor"])
def test_an_option_that_cannot_reach_a_factory_is_named(option, steps):
    (note,) = steps(**{option: "acme/model"}).checkpoint.notes
    assert note.startswith(f"--{option} was not used")


def test_an_output_that_loses_an_axis_is_refused_with_the_sample(steps):
    code = "class Squeezing(Net):\n    forward = lambda self, x: self.layer(x).squeeze()"
    message = refusal(steps("[graph(module=Squeezing(), samples=rows(2) + rows(1, batch=1))]", code))
    assert "Sample 3 of 'net' gives 'y' the shape [2, 32]" in message


def test_two_graphs_that_share_a_module_in_half_precision_both_take_floats(steps):
    code = "shared = dict(module=Net().half(), samples=[{'x': row['x'].half()} for row in rows(3)])"
    exported = steps("[graph(**shared), graph(name='twin', **shared)]", code).exported
    for name in ("net", "twin"):
        assert read_case(exported.cases(name).paths("held-out")[0]).inputs["x"].dtype == np.float32
