// Runs the model card's example of transformers.js, for transformers_js.py. Each function gives JSON.

const here = new URL(".", location.href);
let run, RawImage, ownWays;

async function load({ wasm, threads }) {
  const library = await import("@huggingface/transformers");
  const { env } = library;
  ({ RawImage } = library);
  ownWays = { resize: RawImage.prototype.resize, center_crop: RawImage.prototype.center_crop };
  Object.assign(env, { allowRemoteModels: false, useBrowserCache: false, localModelPath: `${here.pathname}models/` });
  // By default the runtime comes from a CDN.
  const wasmPaths = { mjs: `${here}ort/${wasm}.mjs`, wasm: `${here}ort/${wasm}.wasm` };
  Object.assign(env.backends.onnx.wasm, { wasmPaths, numThreads: threads });
  ({ run } = await import("./card.js"));
}

// A canvas resizes otherwise than Pillow, and crops between pixels. transformers.js still chooses the sizes.
const PILLOWS_WAYS = {
  async resize(width, height, { resample = 2 } = {}) {
    await fetch("pixels", { method: "PUT", body: this.data });
    await resizeInPillow([this.height, this.width, this.channels], [width, height], resample);
    const pixels = await (await fetch("pixels")).arrayBuffer();
    return new RawImage(new Uint8ClampedArray(pixels), width, height, this.channels);
  },
  center_crop(width, height) {
    const [left, top] = [(this.width - width) >> 1, (this.height - height) >> 1];
    if (left < 0 || top < 0) return ownWays.center_crop.call(this, width, height);
    return this.crop([left, top, left + width - 1, top + height - 1]);
  },
};

function answer({ given, asPillow }) {
  Object.assign(RawImage.prototype, asPillow ? PILLOWS_WAYS : ownWays);
  return run(...given);
}

// A tensor, a picture or a clip's samples becomes {shape, values}.
function plain(_, value) {
  const array = (shape, values) => ({ shape, values: Array.from(values, Number) });
  if (value?.ort_tensor) return array(value.dims, value.data);
  if (value?.channels) return array([value.height, value.width, value.channels], value.data);
  return ArrayBuffer.isView(value) ? array([value.length], value) : value;
}

export async function call(name, argument) {
  try {
    return JSON.stringify({ answer: (await { load, answer }[name](argument)) ?? null }, plain);
  } catch (error) {
    const message = typeof error === "number" ? "ONNX Runtime Web aborted" : String(error.message ?? error);
    return JSON.stringify({ error: message.replaceAll(here.origin, "").replaceAll(`${here.pathname}models/`, "") });
  }
}
