// node raw_input.cjs MODEL FILE...: each file holds bare RGB pixels (NAME.WIDTH.rgb) or float samples.
const fs = require("node:fs");
const ort = require("onnxruntime-node");

async function main(model, ...files) {
  const session = await ort.InferenceSession.create(model);
  for (const file of files) {
    const bytes = new Uint8Array(fs.readFileSync(file));
    if (file.endsWith(".rgb")) {
      const width = Number(file.split(".").at(-2));
      const image = new ort.Tensor("uint8", bytes, [bytes.length / 3 / width, width, 3]);
      const { label, probabilities } = await session.run({ image });
      console.log(JSON.stringify({ label: label.data[0], score: Math.max(...probabilities.data) }));
    } else {
      const { transcript } = await session.run({ samples: new ort.Tensor(new Float32Array(bytes.buffer)) });
      console.log(JSON.stringify({ text: Buffer.from(transcript.data).toString() }));
    }
  }
}

main(...process.argv.slice(2));
