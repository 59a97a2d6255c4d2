"""A stored export is never reused after the user's code has changed, wherever that code lies."""

import sys

import pytest

from onnxship.pipelines.user_code import UserFunction


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


@pytest.fixture
def fingerprint(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    return lambda: UserFunction(f"{tmp_path}/ship/factory.py:build").fingerprint()


@pytest.mark.parametrize("sets_the_path", [False, True])
def test_a_package_elsewhere_counts_with_what_it_imports(sets_the_path, fingerprint, tmp_path, monkeypatch):
    extension = f"import sys; sys.path.append({str(tmp_path / 'src')!r})\n" if sets_the_path else ""
    write(tmp_path / "ship/factory.py", f"{extension}def build():\n    import beside\n")
    write(tmp_path / "ship/beside.py", "from our_nets.scorer import Scorer")
    write(tmp_path / "src/our_nets/__init__.py", "")
    files = [
        write(tmp_path / "src/our_nets/scorer.py", "import our_layers\n"),
        tmp_path / "src/our_layers.py",
    ]
    unrelated = write(tmp_path / "src/train.py", "")
    write(files[1], "")
    if not sets_the_path:
        monkeypatch.syspath_prepend(tmp_path / "src")

    seen = [fingerprint()]
    unrelated.write_text("rate = 2")
    assert fingerprint() == seen[0]
    for file in files:
        file.write_text(file.read_text() + "scale = 2\n")
        seen.append(fingerprint())
    assert len(set(seen)) == 3


def test_an_installed_package_counts_by_its_version(fingerprint, tmp_path, monkeypatch):
    write(tmp_path / "ship/factory.py", "import fastcrf\n")
    write(tmp_path / "site-packages/fastcrf.py", "")
    write((info := tmp_path / "site-packages/fast_crf-1.dist-info") / "top_level.txt", "fastcrf\n")
    write(info / "METADATA", "Name: fast-crf\nVersion: 1\n")
    monkeypatch.syspath_prepend(info.parent)
    before = fingerprint()
    write(info / "METADATA", "Name: fast-crf\nVersion: 2\n")
    assert fingerprint() != before
