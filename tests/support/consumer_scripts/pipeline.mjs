// Reads one request as JSON, runs it through transformers.js, and prints the answer as JSON.
import { readFileSync } from "node:fs";
import { env, pipeline } from "@huggingface/transformers";

env.allowRemoteModels = false;
const { task, folder, loading, given, options } = JSON.parse(readFileSync(0, "utf8"));
const run = await pipeline(task, folder, loading);
const answer = await run(typeof given[0] === "number" ? Float32Array.from(given) : given, options);
console.log(JSON.stringify(answer.tolist ? answer.tolist() : answer));
