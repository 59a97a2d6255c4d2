import { AutoModelForImageTextToText, AutoProcessor, RawImage } from "@huggingface/transformers";

async function load(place, options) {
  const processor = await AutoProcessor.from_pretrained(place);
  const model = await AutoModelForImageTextToText.from_pretrained(place, options);
  return async (urls, messages, settings) => {
    const prompt = processor.apply_chat_template(messages, { add_generation_prompt: true });
    const inputs = await processor(prompt, await Promise.all(urls.map((url) => RawImage.read(url))));
    const [tokens] = (await model.generate({ ...inputs, ...settings })).tolist();
    return { generated_text: processor.decode(tokens.slice(inputs.input_ids.dims[1]), { skip_special_tokens: true }) };
  };
}
