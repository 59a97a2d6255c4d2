import { pipeline, read_audio, Tensor } from "@huggingface/transformers";

// The pipeline takes all speech for English. Unless you name a `language`, this asks the model first.
async function load(place, options) {
  const transcribe = await pipeline("automatic-speech-recognition", place, options);
  const { model, processor } = transcribe;

  async function languageOf(samples) {
    const { decoder_start_token_id, lang_to_id } = model.generation_config;
    const decoder_input_ids = new Tensor("int64", [BigInt(decoder_start_token_id)], [1, 1]);
    const { logits } = await model({ ...(await processor(samples)), decoder_input_ids });
    const likeliestFirst = Object.entries(lang_to_id).sort(([, a], [, b]) => logits.data[b] - logits.data[a]);
    return likeliestFirst[0][0].slice("<|".length, -"|>".length);
  }

  return async (url, settings = {}) => {
    const samples = await read_audio(url, processor.feature_extractor.config.sampling_rate);
    return transcribe(samples, { ...settings, language: settings.language ?? (await languageOf(samples)) });
  };
}
