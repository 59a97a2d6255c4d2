// Runs one request through transformers.js in the page, with every file from the page's own server.
async ({ version, task, loading, given, options, code }) => {
  const { env, pipeline, AutoModelForImageTextToText, AutoProcessor, RawImage } = await import("./transformers.js");
  const here = new URL(".", location.href);
  Object.assign(env, { allowRemoteModels: false, allowLocalModels: !code, useBrowserCache: false });
  env.localModelPath = `${here.pathname}models/`;
  const wasm = `${here}ort-wasm-simd-threaded.asyncify`;
  env.backends.onnx.wasm.wasmPaths = version === 3 ? here.href : { mjs: `${wasm}.mjs`, wasm: `${wasm}.wasm` };
  if (code) {
    const logged = [];
    console.log = (value) => logged.push(value);
    const module = code.replaceAll("@huggingface/transformers", `${here}transformers.js`);
    await import(URL.createObjectURL(new Blob([module], { type: "text/javascript" })));
    return logged.at(-1).tolist?.() ?? logged.at(-1);
  }
  if (task === "image-text-to-text") { // It has no pipeline for this task.
    const processor = await AutoProcessor.from_pretrained("release");
    const model = await AutoModelForImageTextToText.from_pretrained("release", loading);
    const inputs = await processor(options.prompt, [await RawImage.read(given)]);
    const tokens = await model.generate({ ...inputs, max_new_tokens: options.max_new_tokens });
    return tokens.tolist().map((row) => row.map(Number));
  }
  const run = await pipeline(task, "release", loading);
  const input = typeof given[0] === "number" ? Float32Array.from(given) : given;
  const answer = await (options.labels ? run(input, options.labels) : run(input, options));
  return answer.tolist ? answer.tolist() : answer;
}
