"""What `onnxship status` costs for a large catalog on folder destinations: the first time, and later.

Each release has the given manifest with other figures. It counts the files that are opened in the
destinations, each of which would be a request to a bucket.
"""

import argparse
import os
import random
import sys
import time
from collections import Counter
from datetime import timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

import measuring  # noqa: F401  It puts tests/ on the path.

from onnxship.core.manifest import MANIFEST
from onnxship.publish.destination import Move
from onnxship.publish.holds import Holds
from onnxship.publish.pointer import RELEASES, Pointer
from onnxship.publish.revision import parse_record, tag_of
from onnxship.settings.destination import POINTER
from onnxship.status.survey import survey
from support.histories import FIRST_DAY, STORED, catalog_of, manifest_of, put


def write_history(place, texts):
    """Directly, since a publisher would sync each file to the disk."""
    log = []
    for day, (text, tag) in enumerate(texts):
        when = FIRST_DAY + timedelta(days=day)
        log.insert(0, move := Move(version=f"{when:%Y%m%d-%H%M%S}-000000", tag=tag, time=when))
        (place / RELEASES / move.version).mkdir(parents=True)
        (place / RELEASES / move.version / MANIFEST).write_bytes(text)
    (place / POINTER).write_bytes(Pointer.of(log, Holds()).text)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", type=int, default=200)
    parser.add_argument("--releases", type=int, default=100)
    parser.add_argument(
        "--manifest", type=Path, default=STORED, help="Of a classifier, with labels and int8."
    )
    arguments, noise, opened = parser.parse_args(), random.Random(0).gauss, Counter()

    def manifest(day):
        figures = {"accuracy": noise(0.9, 0.003), "agreement": noise(0.99, 0.003), "ms": noise(17, 0.5)}
        return manifest_of(day, **figures, rows=str(day // 40), base=arguments.manifest)

    def count(event, given):
        if event == "open" and str(given[0]).startswith(f"{scratch}/shipped/"):
            opened[Path(given[0]).name] += 1

    def measure(title):
        opened.clear()
        started, cpu = time.perf_counter(), time.process_time()
        page = survey(catalog).page
        seconds, cpu = time.perf_counter() - started, time.process_time() - cpu
        print(f"{title}: {seconds:.1f} s, {cpu:.1f} s of CPU, opened {dict(opened)}", flush=True)
        return page

    with TemporaryDirectory() as scratch:
        os.environ["ONNXSHIP_HOME"] = f"{scratch}/home"
        texts = [manifest(day).model_dump_json(indent=2).encode() for day in range(arguments.releases)]
        places = {f"model-{number}": f"{scratch}/shipped/{number}" for number in range(arguments.models)}
        tagged = [(text, tag_of(parse_record(text))) for text in texts]
        for place in places.values():
            write_history(Path(place), tagged)
        catalog = catalog_of(Path(scratch), **places)
        sys.addaudithook(count)
        measure("The first time")
        measure("With nothing new")
        for place in places.values():
            put(place, manifest(arguments.releases))
        page = measure("With a new release of each")
        kept = sum(path.stat().st_size for path in page.parent.iterdir())
        print(f"A manifest has {len(texts[0]) / 1e3:.0f} kB, the page {page.stat().st_size / 1e6:.2f} MB,")
        print(f"and its folder {kept / 1e6:.0f} MB. Chromium shows it in {seconds_to_show(page):.2f} s.")


def seconds_to_show(path):
    from playwright.sync_api import sync_playwright

    from onnxship.runtimes.browser.page import find_chromium

    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=find_chromium()).new_page()
        page.goto(path.as_uri())
        return (
            page.evaluate("new Promise(done => requestAnimationFrame(() => done(performance.now())))") / 1000
        )


if __name__ == "__main__":
    main()
