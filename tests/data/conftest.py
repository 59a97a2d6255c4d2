import pytest

from onnxship.core.errors import BadInput
from onnxship.pipelines.registry import open_task
from onnxship.pipelines.selection import select_samples
from onnxship.settings import Settings


@pytest.fixture(scope="session")
def selected(tiny):
    """`selected(data)` is what a tiny checkpoint's task takes from the data."""

    def run(data, kind="classifier", source=None, **options):
        settings = Settings.parse({"source": source or tiny(kind), "data": data, **options})
        return select_samples(open_task(source or tiny(kind), settings), settings)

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
