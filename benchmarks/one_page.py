"""Timing several files in turn on one page, where they share the runtime's threads and its compiled code."""

import numpy as np

from onnxship.runtimes.browser.page import find_chromium, open_page
from onnxship.runtimes.targets.web import BUILDS

TIME = """async ({ script, threads, files, shapes, rounds }) => {
  const ort = await import(`./ort/${script}`);
  ort.env.wasm.wasmPaths = new URL("ort/", location.href).href;
  ort.env.wasm.numThreads = threads;
  const sessions = [], options = { executionProviders: ["wasm"] };
  for (const file of files) sessions.push(await ort.InferenceSession.create(file, options));

  async function seconds(session, batches) {
    const tensor = (rows) => new ort.Tensor("int64", rows.flat().map(BigInt), [rows.length, rows[0].length]);
    const feeds = batches.map((batch) =>
      Object.fromEntries(session.inputNames.map((name) => [name, tensor(batch[name])])));
    await session.run(feeds[0]);  // The other files have emptied the caches.
    const started = performance.now();
    for (const feed of feeds) await session.run(feed);
    return (performance.now() - started) / 1000;
  }

  const times = [];
  for (const batches of shapes)
    for (let round = 0; round < rounds; round++)
      for (const session of sessions) times.push(await seconds(session, batches));
  return times;
}"""


def timed_on_one_page(browser, files, shapes, rounds):
    """The seconds for each shape, round and file. A shape is a list of batches of tokens."""
    models = {f"{number}.onnx": file for number, file in enumerate(files)}
    options = {
        "script": BUILDS[browser.library].script,
        "threads": browser.threads,
        "files": list(models),
        "shapes": [[{name: it.tolist() for name, it in batch.items()} for batch in own] for own in shapes],
        "rounds": rounds,
    }
    with open_page(find_chromium(), browser.scripts | models) as page:
        return np.reshape(page.evaluate(TIME, options), (len(shapes), rounds, len(files)))
