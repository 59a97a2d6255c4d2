import { AutoTokenizer, PreTrainedModel } from "@huggingface/transformers";

// The pipelines take no pair and no prompt, and pass over the pooling that the file holds.
async function load(place, options) {
  const tokenizer = await AutoTokenizer.from_pretrained(place);
  const model = await PreTrainedModel.from_pretrained(place, options);
  return async (text, { output, prompt = "", ...tokenizing }) => {
    const tokens = tokenizer(prompt + text, { truncation: true, return_token_type_ids: true, ...tokenizing });
    // A text that is cut loses its closing token.
    const last = tokenizer.encode(prompt + text, tokenizing).at(-1);
    if (tokenizer.encode("", tokenizing).includes(last)) tokens.input_ids.data.fill(BigInt(last), -1);
    return (await model(tokens))[output][0];
  };
}
