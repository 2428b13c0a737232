# 50,000 of COCO's photos in Karpathy's splits, at sizes that two cores can afford.
# docs/results.md has the scores, and the pilots that chose Up-Down's settings on validation.
# COCO is downloaded, unless a copy with these photos is named: --config 'dataset={folder: FOLDER}'
experiment: coco50k
dataset:
  name: coco
  only: coco50k.txt
preset: small
metrics: [chair]
test_on:
  flickr8k: {}

# One precision, whatever the processor. A processor without bfloat16 emulates it, slowly.
features:
  # One pass of one frozen network gives both. No slot holds the whole image's embedding.
  fine_grid:
    source: transformers
    network: google/siglip2-base-patch16-224
    image_size: 192
    stride: null
    precision: bf16
  grid: {source: pooled, backbone: fine_grid, pool_to: 6}
  # 22 of the 36 are the detector's. With 31, validation CIDEr was 2 points lower.
  regions: {backbone: fine_grid, count: 36, tiles: 14, precision: bf16}
  saliency: {precision: bf16}

# Every LSTM has these, so that two variants differ in one thing.
defaults:
  model: {hidden_size: 384, project_to: 384, input_dropout: 0.1, dropout: 0.2}
  vocabulary: {size: 3000}  # a smaller output layer makes each step cheaper
  training:
    epochs: 4
    select_within: 2
    batch_images: 50
    learning_rate: 3.0e-3
    weight_decay: 0.3
    label_smoothing: 0  # as in the papers; it gained no CIDEr
    precision: bf16

variants:
  # The report's six
  updown: &twice {seeds: [1, 2]}
  updown_arnet: *twice
  updown_sentinel: *twice
  updown_one_layer: *twice
  updown_arnet_sentinel: *twice
  updown_saliency: *twice
  updown_grid: {seeds: [1]}
  updown_scst:
    seeds: [1]
    training:
      samples: 5
      epochs: 5
      batch_images: 25
      learning_rate: 2.0e-4
      schedule: one_cycle
      average_epochs: 0.3
  soft:
    model: {doubly_stochastic: 0.06}  # Xu et al.'s 0.33 for 196 cells, scaled to 36
  transformer:
    # As the ready model.
    model: {hidden_size: 256, inner_size: 768, dropout: 0.1}
    training: {learning_rate: 2.0e-3, weight_decay: 0.01}
  language_model:  # its settings have not been tuned
    model:
      family: language_model
      network: HuggingFaceTB/SmolLM2-135M
      hidden_size: 256
      dropout: 0.1
    training: {epochs: 1, batch_images: 16, learning_rate: 1.0e-3, weight_decay: 0.01}
  smolvlm:
    pretrained: HuggingFaceTB/SmolVLM-256M-Instruct
    prompt: Write a short caption for this photo.  # the best of six on validation
    processor: {do_image_splitting: false}

run:
  - updown
  - updown_arnet
  - updown_sentinel
  - updown_one_layer
  - updown_arnet_sentinel
  - updown_saliency
  - updown_scst
  - updown_grid
  - no_attention
  - soft
  - hard
  - spatial
  - adaptive
  - transformer
  - transformer_sca
  - language_model
  - smolvlm

# The ablations are those of config.yaml.
report:
  pairs:
    - {variant: soft, against: no_attention}
    - {variant: hard, against: soft}
    - {variant: adaptive, against: spatial}
    - {variant: updown, against: updown_grid}
    - {variant: updown_scst, against: updown}
    - {variant: transformer_sca, against: transformer}
    - {variant: language_model, against: transformer}

compute:
  shards: 10
  memory_gb: 8  # for language_model; the others need 2
  checkpoint_minutes: 2
