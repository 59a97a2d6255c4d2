"""The status as one page. It has no script and nothing to fetch, and links to the reports beside it."""

from onnxship.release.pages import template
from onnxship.status.record import Status
from onnxship.status.trend import HEIGHT, KINDS, trend_of

LATEST = 5
"""So many releases of a model have a line with their figures. The earlier ones have only a link."""


def status_page(status: Status) -> str:
    page = template("status.html.jinja", "onnxship.status")
    return page.render(status=status, trend_of=trend_of, kinds=KINDS, height=HEIGHT, latest=LATEST)
