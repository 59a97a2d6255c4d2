import { AutoImageProcessor, PreTrainedModel, RawImage } from "@huggingface/transformers";

async function load(place, options) {
  const processor = await AutoImageProcessor.from_pretrained(place);
  const model = await PreTrainedModel.from_pretrained(place, options);
  return async (url) => model(await processor(await RawImage.read(url)));
}
