"""`onnxship.json`, the record of a release. The table, the card and the artifacts are views of it.

Released manifests must open for ever: add fields with defaults, and never rename or remove one.
"""

from datetime import datetime
from typing import Any, Literal

from pydantic import BaseModel, Field, computed_field, model_validator

MANIFEST, VECTORS, README, REPORT = "onnxship.json", "test_vectors.json", "README.md", "report.html"
RECIPE = "onnxship-recipe.yaml"
PREDICTOR, REQUIREMENTS = "predict.py", "requirements.txt"
NEW_TOKENS = "new_tokens"
"""Among a decoder's timed shapes: how many tokens one run generates."""

Outcome = Literal["passed", "failed", "unproven"]
"""An unproven file is within every limit, on too few real inputs to trust that."""
Feeding = Literal[
    "alone",
    "in batches",
    "at full length",
    "on quiet and noisy clips",
    "with beam search",
    "with timestamps",
    "on long audio",
]


class Source(BaseModel):
    name: str
    """The Hub id, or the last part of a local path."""
    revision: str | None = None
    """The Hub commit. A local folder has none."""
    license: str | None = None
    license_name: str | None = None
    license_link: str | None = None
    """The Hub needs these two beside a licence of `other`."""
    fingerprint: str


class Evidence(BaseModel):
    """What the verdicts rest on."""

    builtin: bool
    fingerprint: str
    rows: int
    tuning: int
    held_out: int
    """Rows that give the model the same input count once."""
    synthetic: bool = False
    """Whether the rows are drawn pictures, synthetic speech or made-up series. They prove no lossy file."""
    has_more: bool = False
    """Whether the data has other rows than those that were drawn."""
    exhaustive: bool = False
    """Whether the rows are all the inputs that there are, as for an embedding table."""
    capped: bool = False
    """Whether the task takes no more rows than were used, as those do whose rows are slow to run."""
    reference: str = "PyTorch"
    """What gave the right answers."""


class Tensor(BaseModel):
    name: str
    dtype: str
    shape: list[int | str]

    @property
    def signature(self) -> str:
        """What an axis is called does not matter to a caller, only that it may vary."""
        sizes = ", ".join(str(size) if isinstance(size, int) else "any" for size in self.shape)
        return f"{self.name} ({self.dtype} [{sizes}])"


class Proof(BaseModel):
    """Whether the main figure rests on enough inputs."""

    inputs: int
    """The distinct, real inputs that it was measured on."""
    inputs_needed: int
    """How many it takes, if they go as these did."""
    bound: float | None = None
    """For a rate, the worst that it may be on other rows: its one-sided 95% bound."""
    bound_limit: float | None = None
    """The worst that the bound may be."""

    @property
    def suffices(self) -> bool:
        return self.inputs >= self.inputs_needed


class Figure(BaseModel):
    """One measurement. With `at_least` or `at_most` it is also a check."""

    name: str
    output: str
    value: float | None
    """None where it could not be measured, which fails a check."""
    count: int
    unit: str
    interval: tuple[float, float] | None = None
    """The 95% confidence interval of a rate."""
    at_least: float | None = None
    at_most: float | None = None
    reference: float | None = None
    """PyTorch's own value, for a metric on labels."""
    higher_is_better: bool = True
    """For a metric on labels."""
    feeding: Feeding = "alone"
    group: str | None = None
    """The group of cases, for a figure that is measured on each, such as "shortest" or "held-out"."""
    chain_end: str | None = None
    """For a figure of several graphs run end to end, the last one's file."""
    on_request: bool = Field(False, exclude=True)
    """Whether the gate drops it unless the user names its limit."""
    effective_count: int | None = None
    """For a rate, how many independent units `count` is worth. The words of one row tend to err together."""
    proof: Proof | None = None
    """On the main figure of a lossy file."""
    note: str | None = None
    """For the reader. No code reads it."""

    @property
    def limit(self) -> float | None:
        return self.at_most if self.at_least is None else self.at_least

    @property
    def is_check(self) -> bool:
        return self.limit is not None

    @property
    def passed(self) -> bool:
        if self.value is None or self.count == 0:
            return not self.is_check
        slack = 1e-12  # 49/50 must meet 0.98, however either was rounded.
        return (self.at_least is None or self.value >= self.at_least - slack) and (
            self.at_most is None or self.value <= self.at_most + slack
        )


class Trial(BaseModel):
    """One candidate of the search, on the tuning rows."""

    name: str
    speedup: float | None = None
    """Over fp32."""
    size_bytes: int
    figure: Figure | None = None
    """The forecast of the check that is closest to its limit."""
    main: Figure | None = None
    """The forecast of the task's main check, such as agreement."""
    budget_used: float | None = None
    """With the margin for chance. Up to 1 is safe."""
    chosen: bool = False
    second_choice: bool = False
    """Whether it was named to be judged if the chosen one missed the gate."""


class Sensitivity(BaseModel):
    """What one block of layers costs and gains at the lower precision."""

    block: str
    harm: float
    """The block's share of the outputs' squared error."""
    saving: float
    """The block's share of the work or, for a size goal, of the bytes."""


class Search(BaseModel):
    seconds: float
    timed_out: bool
    trials: list[Trial]
    pass_speedups: dict[str, float] = {}
    """For each exact pass that applies, the time without it over the time with it."""
    sensitivities: list[Sensitivity] = []


ONLY_LAST_LOGITS = "last logits by default"
"""The one pass that gives a file's output another shape than its graph's record has."""


class Recipe(BaseModel):
    """How a variant was made from the fp32 graph."""

    name: str
    passes: list[str] = []
    raised: dict[str, str] = {}
    """Mixed precision: the blocks of layers that have a higher precision than the recipe's."""
    details: dict[str, Any] = {}
    converted: float | None = None
    """The share of the weights' bytes that is stored at lower precision."""
    search: Search | None = None


class Timing(BaseModel):
    p50_ms: float
    p95_ms: float
    samples_per_second: float
    runs: int
    load_ms: float
    peak_memory_bytes: int
    first_token_ms: float | None = None
    """For a decoder, whose runs each generate several tokens, the encoder's time included."""
    tokens_per_second: float | None = None
    """After the first."""
    real_time_factor: float | None = None
    """Seconds of work for a second of speech."""


class Miss(BaseModel):
    recipe: str
    reason: str


class Runtime(BaseModel):
    """A runtime that the files were to be proven in."""

    runner: str
    """What `--runner` calls it."""
    name: str
    version: str = ""
    missing: str | None = None
    """Why it could not run here, and how to set it up."""
    required: bool = True
    """Whether a file that fails there is left out. Otherwise it is released, with a warning."""
    spot_check: bool = False
    """Whether it is too slow here for the whole gate, as an emulated GPU or CPU is."""
    has_fp16: bool = True


class RuntimeVerdict(BaseModel):
    outcome: Outcome | Literal["not run"]
    reason: str | None = None
    figures: list[Figure] = []
    """The check that was measured first, or those that failed."""


class OldestRuntime(BaseModel):
    """The oldest ONNX Runtime that a file needs, and how the file did there."""

    release: str
    """As in "1.17"."""
    outcome: Outcome | Literal["not run"]
    reason: str | None = None


class Advice(BaseModel):
    """One thing to try for a file that was left out."""

    options: dict[str, Any]
    """By their names in `ship()` and the catalog."""
    effect: str


class Verdict(BaseModel):
    """All that is known about one variant of one graph."""

    graph: str
    variant: str
    file: str
    outcome: Outcome
    released: bool = False
    """Whether the file is in the release. An unproven one is only if its variant was named."""
    reason: str | None = None
    """Why it was left out: it failed, is unproven or does not fit the target."""
    advice: list[Advice] = []
    """In the order in which to try it."""
    after: str | None = None
    """The file whose outputs fed this one when the chain was checked end to end."""
    figures: list[Figure] = []
    """From the first runtime that ran, unless the file failed in another. The main figure comes first."""
    runtimes: dict[str, RuntimeVerdict] = {}
    """By the `runner` of each of the manifest's runtimes."""
    oldest_runtime: OldestRuntime | None = None
    """Of a released file."""
    recipe: Recipe | None = None
    first_choice: Miss | None = None
    """If two candidates were judged, why the first was refused. The other fields are about the second."""
    next_rung: Miss | None = None
    """Of a pruned file, why the rung with fewer neurons was refused."""
    size_bytes: int | None = None
    timing: Timing | None = None

    @model_validator(mode="before")
    @classmethod
    def _with_outcome(cls, stored: Any) -> Any:
        """Manifests of onnxship 0.1 have only `passed`."""
        if isinstance(stored, dict) and "outcome" not in stored and "passed" in stored:
            return stored | {"outcome": "passed" if stored["passed"] else "failed"}
        return stored

    @computed_field  # type: ignore[prop-decorator]
    @property
    def passed(self) -> bool:
        return self.outcome == "passed"

    def failed_in(self, runner: str) -> bool:
        return runner in self.runtimes and self.runtimes[runner].outcome == "failed"


class Example(BaseModel):
    """What makes the code that transformers.js ran."""

    task: str
    script: str | None = None
    """One of onnxship's, where the task's pipeline would not do."""
    loading: dict[str, Any]
    arguments: list[Any]
    """For the first input."""


class ConsumerVerdict(BaseModel):
    """How the target's own library answers the test vectors' raw inputs, with one set of files."""

    name: str
    runner: str
    files: list[str]
    outcome: Literal["passed", "differs", "failed", "does not load", "not run"]
    """It differs if it is off only on awkward inputs, on a lossy file's close calls, or by its resizing."""
    reason: str | None = None
    against: str | None = None
    """What gave the right answers."""
    inputs: int = 0
    differs_on: list[str] = []
    answer_error: float | None = None
    """The largest."""
    example: Example | None = None

    @property
    def is_usable(self) -> bool:
        return self.outcome in ("passed", "differs")


class GraphRecord(BaseModel):
    name: str
    inputs: list[Tensor]
    outputs: list[Tensor]
    parameters: int
    opset: int
    exporter: str
    timed_shapes: dict[str, list[int]]
    pytorch: Timing
    variants: list[Verdict]
    recommended: str
    together: list[Figure] = []
    """The figures of the recommended files up to this graph, run as a set, if their variants differ."""
    after: str | None = None
    """The graph that feeds this one."""
    report: dict[str, Any] = {}
    """The user's own fields."""


class RawInputFile(BaseModel):
    """The file of `--raw-input`, which goes from raw data to the answer."""

    verdict: Verdict
    """Its variant, and so its budget, is that of the file that it wraps."""
    wraps: str
    inputs: list[Tensor]
    outputs: list[Tensor]
    sample_rate: int | None = None
    extensions: str | None = None
    """The version of onnxruntime-extensions that it was proven with, if it needs that."""


class Machine(BaseModel):
    cpu: str
    features: list[str]
    threads: int
    provider: str = "CPU"


class Duration(BaseModel):
    seconds: float = 0
    in_models: float = 0
    """The part spent running samples through PyTorch or ONNX Runtime."""


class Manifest(BaseModel):
    format_version: Literal[1] = 1
    created: datetime
    source: Source
    task: str
    max_length: int | None = None
    """The most tokens that the release takes of a text. None if nothing limits them."""
    tested_length: int | None = None
    """The most tokens that the gate fed."""
    metadata: dict[str, str] = {}
    """What every ONNX file has in its `metadata_props`."""
    settings: dict[str, Any]
    """The options that shaped the files, without defaults and without those that name a place."""
    fingerprints: dict[str, str]
    """Content hashes of what the release was made from: weights, tokenizer, data, code and settings."""
    evidence: Evidence
    graphs: list[GraphRecord]
    recommended: str
    """The first graph's recommended file."""
    raw_input: RawInputFile | None = None
    notes: list[str]
    untested: list[str]
    machine: Machine
    runtimes: list[Runtime] = []
    """The files were timed in the first that is not missing."""
    consumers: list[ConsumerVerdict] = []
    libraries: dict[str, str]
    gate: str | None = None
    """A hash of the onnxship code that judged the files. Other code judges them again."""
    incomplete: bool = False
    """Whether a variant is missing through a fault of the machine, so that the next run should try again."""
    durations: dict[str, Duration]
    copies: dict[str, str] = {}
    """For each path that `--paths` added, the file whose bytes it has."""
    files: dict[str, str]
    """The SHA-256 of every other file in the release."""

    @property
    def verdicts(self) -> list[Verdict]:
        return [verdict for graph in self.graphs for verdict in graph.variants]

    @property
    def every_verdict(self) -> list[Verdict]:
        """With that on the raw-input file, which is no variant of a graph."""
        return [*self.verdicts, self.raw_input.verdict] if self.raw_input else self.verdicts

    @property
    def recommended_files(self) -> list[str]:
        """One for each graph."""
        return [graph.recommended for graph in self.graphs]

    def graph_at(self, path: str) -> GraphRecord | None:
        """The graph that has a released file, or a copy of one, at this path."""
        file = self.copies.get(path, path)
        names = [verdict.graph for verdict in self.verdicts if verdict.released and verdict.file == file]
        return next((graph for graph in self.graphs if graph.name in names), None)
