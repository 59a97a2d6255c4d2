import { pipeline, RawImage } from "@huggingface/transformers";

// The pipeline scales every picture up to `longest_edge`, which is meant only as a limit.
async function load(place, options) {
  const detect = await pipeline("object-detection", place, options);
  const processor = detect.processor.image_processor;
  const { shortest_edge, longest_edge } = processor.size;
  return async (url, settings) => {
    const picture = await RawImage.read(url);
    const longer = (shortest_edge * Math.max(...picture.size)) / Math.min(...picture.size);
    processor.size = { shortest_edge, longest_edge: Math.min(longer, longest_edge) };
    return detect(picture, settings);
  };
}
