# The model that comes with attncap: docs/ready-model.md. It spells out whatever a preset could
# set, and fits in 20 MB.
# COCO is downloaded, unless a copy with these photos is named: --config 'dataset={folder: FOLDER}'
experiment: ready
dataset:
  name: coco
  only: coco50k.txt
preset: small
run: [ready_cross_entropy, ready]
metrics: [chair]
test_on:
  flickr8k: {}

features:
  siglip2:
    kind: grid
    source: transformers
    network: google/siglip2-base-patch16-224
    image_size: 192
    pool_to: 6
    with_embedding: true
    # Not int8, whose features differ from those of a processor that lacks it.
    precision: auto

variants:
  ready_cross_entropy:
    features: siglip2
    model:
      family: transformer
      hidden_size: 256
      encoder_layers: 1
      decoder_layers: 2
      heads: 8
      inner_size: 768
      normalise_features: true
      input_dropout: 0.1
      dropout: 0.1
    vocabulary: {min_count: 5, size: 3000}
    training:
      epochs: 4
      min_steps: 0
      batch_images: 40
      label_smoothing: 0  # self-critical training would spend its first epochs undoing it
      unigram_bias: true
      optimiser: adamw
      learning_rate: 2.0e-3
      weight_decay: 0.01
      schedule: one_cycle
      clip_norm: 10
      average_epochs: 0.3
      select_by: CIDEr
      validation: &decoding {beam: 3, length_normalisation: 0.7, no_repeat_ngram: 3}
    decoding: *decoding
  ready:
    follows: ready_cross_entropy
    training:
      samples: 5
      epochs: 2
      batch_images: 25
      learning_rate: 2.0e-4
      schedule: one_cycle
      average_epochs: 0.3
      select_by: CIDEr

compute:
  shards: 10
  checkpoint_minutes: 2
