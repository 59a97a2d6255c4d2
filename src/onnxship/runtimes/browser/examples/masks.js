import { AutoImageProcessor, PreTrainedModel, RawImage } from "@huggingface/transformers";

// SamModel looks for an encoder and a decoder. This release has both in one file, which the base class runs.
async function load(place, options) {
  const processor = await AutoImageProcessor.from_pretrained(place);
  const model = await PreTrainedModel.from_pretrained(place, options);
  const { longest_edge } = processor.size;
  return async (url, { points }) => {
    const picture = await RawImage.read(url);
    // The processor would round the shorter edge down.
    const [width, height] = picture.size.map((edge) => Math.round((edge * longest_edge) / Math.max(...picture.size)));
    processor.size = { width, height };
    const inputs = await processor(picture, { input_points: [[points]] });
    const { pred_masks, iou_scores } = await model(inputs);
    const [masks] = await processor.post_process_masks(pred_masks, inputs.original_sizes, inputs.reshaped_input_sizes);
    return Array.from(iou_scores.data, (score, index) => ({ score, mask: masks[0][index] }));
  };
}
