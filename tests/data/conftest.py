import pytest

from onnxship.core.errors import BadInput
from onnxship.pipelines.selection import select_samples
from support.steps import task_of


@pytest.fixture(scope="session")
def selected(tiny):
    """`selected(data)` is what a tiny checkpoint's task takes from the data."""

    def run(data, kind="classifier", source=None, **options):
        return select_samples(task_of(source or tiny(kind), data=data, **options))

    return run


@pytest.fixture(scope="session")
def refusal(selected):
    def run(*arguments, **options):
        with pytest.raises(BadInput) as refused:
            selected(*arguments, **options)
        return str(refused.value)

    return run


@pytest.fixture
def saved(tmp_path):
    """`saved(name, content)` writes text or bytes, and gives the path."""

    def write(name, content):
        (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write
