"""`status` and `diff` in a terminal. What they show was written by others, and may hold control codes."""

import json
from itertools import groupby, islice

import click

from onnxship.commands.terminal import print_table
from onnxship.diff.record import Diff, Rows
from onnxship.status.record import ModelStatus, Status
from onnxship.status.trend import KINDS, trend_of

MOST_OF_A_TOPIC, MOST_ROWS, LONGEST_CELL = 30, 50, 200
ALWAYS_NAMED = ("inputs", "outputs", "labels", "files", "recipe", "figures")


def print_status(status: Status) -> None:
    click.secho(status.headline, bold=True)
    for model in status.models:
        for need in model.needs:
            click.echo(f"- {model.model}: {_plain(need)}")
    click.echo()
    print_table(list(map(_status_row, status.models)))
    click.echo("Times are UTC. Charts end at the live release. A dot is from other rows or another machine.")
    click.echo(f"The page: {status.page}")


def print_diff(found: Diff) -> None:
    click.echo(f"A: {_plain(found.a.name)}\nB: {_plain(found.b.name)}\n")
    rows = []
    for topic, group in groupby(found.differences, lambda difference: difference.topic):
        for index, it in enumerate(islice(group, MOST_OF_A_TOPIC)):
            cells = {"What": _cell(it.name), "A": _cell(it.a, "-"), "B": _cell(it.b, "-")}
            rows.append({"": "" if index else topic.capitalize(), **cells})
        if more := len(list(group)):
            rows.append({"": "", "What": f"and {more} more, in --json", "A": "", "B": ""})
    if rows:
        print_table(rows)
    changed = {difference.topic for difference in found.differences}
    if same := [topic for topic in ALWAYS_NAMED if topic not in changed]:
        click.echo(f"The same in both: {', '.join(same)}.")
    for note in found.notes:
        click.echo(_plain(note))
    if found.rows:
        _print_rows(found.rows)


def _print_rows(rows: Rows) -> None:
    click.secho(f"\n{len(rows.changed)} of {rows.compared} answers changed.", bold=True)
    if rows.skipped:
        click.echo(f"Skipped, as neither release takes them: {rows.skipped}.")
    for name, value in rows.options.items():
        click.echo(f"Both were asked with {name}={json.dumps(value)}.")
    table = [
        {
            "Row": _cell(row.where),
            "Input": _cell(row.input),
            "Label": _cell(row.label),
            "A": _cell(row.a),
            "B": _cell(row.b),
            "Moved by": "" if row.moved is None else f"{row.moved:.1%}",
        }
        for row in rows.changed[:MOST_ROWS]
    ]
    if table:
        filled = [column for column in table[0] if any(row[column] for row in table)]
        print_table([{column: row[column] for column in filled} for row in table])
    if len(rows.changed) > MOST_ROWS:
        click.echo(f"These are the first {MOST_ROWS}. --json has them all.")


def _status_row(model: ModelStatus) -> dict[str, str]:
    """Of several lines, so that it fits 80 columns."""
    lines = [model.model, _cell(model.live, "not known" if model.error else "nothing is live")]
    if model.since:
        lines.append(f"live since {model.since:%Y-%m-%d %H:%M}")
    lines.append(
        f"night {model.night.ended:%Y-%m-%d}: {model.night.status}" if model.night else "no night yet"
    )
    if model.held:
        lines.append(f"held releases: {len(model.held)}")
    row = {"Model": "\n".join([*lines, ""])}
    for kind, title in KINDS.items():
        trend = trend_of(model, kind)
        row[title] = f"{_cell(trend.now.name)}\n{_cell(trend.now.text)}\n{trend.bars}" if trend else ""
    return row


def _cell(text: str | None, absent: str = "") -> str:
    plain = absent if text is None else _plain(text)
    return plain if len(plain) <= LONGEST_CELL else f"{plain[:LONGEST_CELL]}..."


def _plain(text: str) -> str:
    """On one line, with each character that a terminal would obey written as its escape."""
    return "".join(it if it.isprintable() else ascii(it)[1:-1] for it in " ".join(text.split()))
