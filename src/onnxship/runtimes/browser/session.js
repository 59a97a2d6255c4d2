// One session of ONNX Runtime Web, driven by page.py. A tensor is described as [name, type, shape, bytes].

const ARRAYS = {
  bool: Uint8Array, uint8: Uint8Array, int8: Int8Array, uint16: Uint16Array, int16: Int16Array,
  uint32: Uint32Array, int32: Int32Array, uint64: BigUint64Array, int64: BigInt64Array,
  float16: globalThis.Float16Array ?? Uint16Array, float32: Float32Array, float64: Float64Array,
};
let ort, session;

async function describe() {
  // With a broken GPU driver, the request never ends.
  const adapter = await Promise.race([
    navigator.gpu?.requestAdapter({ powerPreference: "high-performance" }),
    new Promise((resolve) => setTimeout(resolve, 60_000)),
  ]);
  if (!adapter) return { adapter: null };
  const { vendor, architecture, isFallbackAdapter } = adapter.info;
  const software = Boolean(isFallbackAdapter) || architecture === "swiftshader";
  return { adapter: { name: `${vendor} ${architecture}`, software, fp16: adapter.features.has("shader-f16") } };
}

async function open({ script, device, threads, weights }) {
  ort = await import(`./ort/${script}`);
  ort.env.wasm.wasmPaths = new URL("ort/", location.href).href;
  ort.env.wasm.numThreads = threads;
  ort.env.webgpu.powerPreference = "high-performance";
  const externalData = weights.map((path) => ({ path, data: `weights/${encodeURIComponent(path)}` }));
  session = await ort.InferenceSession.create("model.onnx", { executionProviders: [device], externalData });
  return { inputs: session.inputNames };
}

async function run(inputs) {
  const bytes = await (await fetch("inputs")).arrayBuffer();
  const feed = {};
  let start = 0;
  for (const [name, type, shape, size] of inputs) {
    feed[name] = new ort.Tensor(type, new ARRAYS[type](bytes.slice(start, (start += size))), shape);
  }
  const started = performance.now();
  const answer = Object.entries(await session.run(feed));
  const seconds = (performance.now() - started) / 1000;

  const outputs = answer.map(([name, { type, dims, data }]) => [name, type, dims, data.byteLength]);
  const body = new Uint8Array(outputs.reduce((sum, output) => sum + output[3], 0));
  start = 0;
  for (const [, { data }] of answer) {
    body.set(new Uint8Array(data.buffer, data.byteOffset, data.byteLength), start);
    start += data.byteLength;
  }
  await fetch("outputs", { method: "PUT", body });
  return { outputs, seconds };
}

export async function call(name, argument) {
  try {
    return await { describe, open, run }[name](argument);
  } catch (error) {
    // A C++ exception that leaves WebAssembly is only an address.
    return { error: typeof error === "number" ? "ONNX Runtime Web aborted, perhaps for lack of memory" : String(error.message ?? error) };
  }
}
