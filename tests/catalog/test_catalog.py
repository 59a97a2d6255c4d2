import json
from contextlib import chdir, suppress
from pathlib import Path

import jsonschema
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from onnxship.catalog.entries import catalog_schema, read_catalog
from onnxship.core.errors import BadInput
from onnxship.deployments.project import TEMPLATES, write_project
from onnxship.settings import Settings

ROOT = Path(__file__).parents[2]
VALIDATOR = jsonschema.Draft202012Validator(catalog_schema())
CATALOG = """\
defaults:
  push: acme/{model}-onnx
  variants: [fp32, int8]
  budget: {agreement: 99%, metric_drop: 0.02}
models:
  café: &shared
    source: checkpoints/sentiment
    data: data/dev.jsonl
    push: ~
    budget: {agreement: 0.95}
  2024:
    <<: *shared
    source: lab/model
    revision: 0123456
    push: acme/{model}
    name: no
    public: yes
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    (folder / "checkpoints/sentiment").mkdir(parents=True)
    return folder


@pytest.fixture(scope="module")
def read(folder):
    def models(text):
        (folder / "models.yaml").write_bytes(text.encode() if isinstance(text, str) else text)
        return read_catalog(folder / "models.yaml").models

    return models


def test_entries_inherit_and_paths_start_at_the_file(read, folder, tmp_path):
    (tmp_path / "lab/model").mkdir(parents=True)
    with chdir(tmp_path):
        first, second = read(CATALOG).values()
        assert Path.cwd() == tmp_path
    assert (first.source, first.push) == (str(folder / "checkpoints/sentiment"), None)
    assert (first.data, first.out) == (folder / "data/dev.jsonl", folder / "releases/café")
    assert first.budget == second.budget == {"agreement": 0.95, "metric_drop": 0.02}
    assert (second.source, second.push, second.variants) == ("lab/model", "acme/2024", ("fp32", "int8"))


def test_every_option_that_names_a_file_starts_there_too(read, folder):
    options = (
        "factory: a.py:build, preprocess: b.py:encode, include: [c.txt], copy_to: app, oldest_runtime: 1.20"
    )
    entry = read(f"models: {{one: {{source: x, {options}}}}}")["one"]
    assert (entry.factory, entry.preprocess) == (f"{folder}/a.py:build", f"{folder}/b.py:encode")
    assert (entry.include, entry.copy_to, entry.oldest_runtime) == (
        (folder / "c.txt",),
        folder / "app",
        "1.20",
    )


@pytest.mark.parametrize("spelling", ["{{{}: {}}}", "[{}={}]", "{}={}"])
def test_a_mapping_is_merged_however_it_is_spelt(read, spelling):
    default, own = spelling.format("agreement", 0.99), spelling.format("metric_drop", 0.02)
    entry = read(f"defaults: {{budget: {default}}}\nmodels: {{one: {{source: x, budget: {own}}}}}")["one"]
    assert entry.budget == {"agreement": 0.99, "metric_drop": 0.02}


def merges_of_merges(depth):
    lines = [f"  m{n}: &m{n} {{<<: [{', '.join([f'*m{n - 1}'] * 9)}]}}" for n in range(1, depth)]
    return "\n".join(["models:", "  m0: &m0 {source: lab/model}", *lines])


def test_merges_of_merges_are_read_at_once_up_to_a_depth(read):
    assert read(merges_of_merges(30))["m29"].source == "lab/model"
    with pytest.raises(BadInput, match="nested more than 32 deep"):
        read(merges_of_merges(500))


def test_values_are_not_retyped_by_yaml(read):
    entry = read(CATALOG)["2024"]
    assert (entry.revision, entry.name, entry.public) == ("0123456", "no", True)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_catalog_saved_on_windows(read, encoding):
    assert read(CATALOG.replace("\n", "\r\n").encode(encoding)) == read(CATALOG)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "models:\n  a:\n    source: x\n    varients: int8",
            "line 4: there is no key 'varients'. Did you mean 'variants'",
        ),
        ("defaults:\n  max-length: 9\nmodels: {a: {source: x}}", "line 2: .* Did you mean 'max_length'"),
        ("model:\n  a: {source: x}", "line 1: .* Did you mean 'models'"),
        ("models:\n  a: {source: x}\n  a: {source: y}", "line 3: 'a' is already in models, on line 2"),
        ("models:\n  a: {source: x}\n  A: {source: y}", "line 3: .* differ only in case"),
        ("models:\n  a:\n    source: x\n    source: y", "line 4: 'source' is already in the entry 'a'"),
        (
            "models:\n  a: {source: x, push: o/r}\n  b: {source: y, push: O/R}",
            r"line 3: 'b' and 'a' \(line 2\)",
        ),
        ("defaults: {out: one}\nmodels:\n  a: {source: x}\n  b: {source: y}", "line 4: .* both have out"),
        (
            "models:\n  a: {source: x, out: o/in}\n  b: {source: y, out: o/../o}",
            "line 2: .* inside that of 'b'",
        ),
        ("defaults:\n  opset: 9\nmodels:\n  a: {source: x}", "line 2: Bad value '9' for opset"),
        ("models:\n  a:\n    source: x\n    budget: strict", "line 4: .* write each as NAME=VALUE"),
        ("defaults: {copy_to: app}\nmodels: {a: {source: x}, b: {source: y}}", "both have copy_to"),
        (
            "defaults: {copy_to: app, name: '{model}', paths: {recommended: model.onnx}}\n"
            "models: {a: {source: x}, b: {source: y}}",
            "both have paths: .*app/model.onnx",
        ),
        ("models:\n  a:\n    source: x\n    paths: [int8=a, int8=b]", "line 4: .* give each file one path"),
        ("models:\n  a: {data: x}", "line 2: 'a' has no source"),
        ("models:\n  a b: {source: x}", "line 2: 'a b' cannot be a model's name"),
        ("models:\n  - source: x", "line 1: models must be a mapping"),
        ("models:\n  a:\n    source: x\n    out: {model}", "line 4: a value in out is missing.* quote one"),
        ("models:\n  a: &a\n    <<: *a", "must be a mapping"),
        ("models:\n\ta: {source: x}", "line 2: .* Indent with spaces"),
        ("models:\n  a:\n    source:\xa0x\n    out: y", "Line 3 has a no-break space"),
        ("models:\n  a: {source: x, include: [[y]]}", "line 2: include takes only plain values"),
        ("# nothing yet", "there are no models"),
        ("models: {café: {source: x}}".encode("cp1252"), "Save it as UTF-8"),
        ("[" * 900, "nested far deeper"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_wrong_catalog_is_refused_with_its_line(read, text, message):
    with pytest.raises(BadInput, match=message):
        read(text)


def test_a_missing_catalog_or_model(read, folder):
    with pytest.raises(BadInput, match="onnxship init"):
        read_catalog(folder / "absent.yaml")
    read(CATALOG)
    catalog = read_catalog(folder / "models.yaml")
    assert catalog.choose([]) == ["café", "2024"] and catalog.choose(["2024", "2024"]) == ["2024"]
    with pytest.raises(BadInput, match="Did you mean 'café'"):
        catalog.choose(["cafe"])


words = st.sampled_from(["no", "on", "1.10", "007", "1e5", "2024-01-01", "é", "x"]) | st.from_regex(
    r"[a-z0-9][a-z0-9_.-]{0,5}[0-9]", fullmatch=True
)
entries = st.fixed_dictionaries(
    {"source": words.map("./{}".format)},
    optional={
        "revision": words,
        "name": words,
        "opset": st.integers(14, 23),
        "public": st.booleans(),
        "variants": st.sampled_from(["fp32", "fp32,int8", ["int8"]]),
        "budget": st.fixed_dictionaries({"agreement": st.floats(0, 1)}),
    },
)


@given(
    st.dictionaries(words, entries, min_size=1, max_size=4), entries, st.booleans(), st.sampled_from([2, 4])
)
def test_an_entry_means_what_the_same_options_mean_in_a_call(read, folder, models, defaults, flow, indent):
    catalog = {"defaults": defaults, "models": models}
    VALIDATOR.validate(catalog)
    with chdir(folder):
        expected = {
            name: Settings.parse({"out": f"releases/{name}", **defaults, **entry})
            for name, entry in models.items()
        }
    assert (
        read(yaml.safe_dump(catalog, default_flow_style=flow, indent=indent, allow_unicode=flow)) == expected
    )


@given(
    st.lists(
        st.tuples(
            st.integers(0, len(CATALOG)), st.integers(0, 12), st.text("\n\t :-&*![]{},#'~\0a1", max_size=3)
        )
    )
)
def test_a_mangled_catalog_is_read_or_refused_but_never_a_crash(read, edits):
    text = CATALOG
    for start, length, new in edits[:3]:
        text = text[:start] + new + text[start + length :]
    with suppress(BadInput):
        assert all(isinstance(entry, Settings) for entry in read(text).values())


def test_the_schema_has_every_option_and_refuses_what_the_reader_does():
    schema = catalog_schema()
    jsonschema.Draft202012Validator.check_schema(schema)
    assert list(schema["$defs"]["options"]["properties"]) == list(Settings.model_fields)
    for entry in ({"varients": "int8"}, {"opset": 9}, {"public": "maybe"}):
        with pytest.raises(jsonschema.ValidationError):
            jsonschema.validate({"models": {"a": entry}}, schema)


def test_init_writes_a_project_and_keeps_the_users_files(tmp_path):
    assert list(write_project(tmp_path).values()) == [True] * 3
    schema = json.loads((tmp_path / "models.schema.json").read_text())
    for catalog in (tmp_path / "models.yaml", *ROOT.glob("examples/*/models.yaml")):
        jsonschema.validate(yaml.safe_load(catalog.read_text()), schema)
    assert read_catalog(tmp_path / "models.yaml").entry("sentiment").out == tmp_path / "releases/sentiment"
    (tmp_path / "prefect.yaml").write_text("ours")
    write_project(tmp_path)
    assert (tmp_path / "prefect.yaml").read_text() == "ours"


def test_init_hands_out_the_repositorys_own_prefect_file():
    assert (TEMPLATES / "prefect.yaml").read_text() == (ROOT / "prefect.yaml").read_text()
