# attncap run experiment.yaml
experiment: language_models
dataset:
  scenes: {train: 300, val: 20, test: 20}

variants:
  language_model:
    model: {family: language_model, network: HuggingFaceTB/SmolLM2-135M}
    training: {epochs: 2, min_steps: 0, batch_images: 4, learning_rate: 1.0e-3}
  smolvlm:
    pretrained: HuggingFaceTB/SmolVLM-256M-Instruct
    prompt: Describe the picture in one short sentence.
    processor: {do_image_splitting: false}
run: [transformer, language_model, smolvlm]
