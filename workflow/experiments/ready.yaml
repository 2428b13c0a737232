# The model that comes with attncap: docs/ready-model.md. It spells out whatever a preset could
# set, fits in 20 MB, and trains in about an hour and a half on one core.
dataset:
  name: flickr8k
experiment: ready
preset: small
run: [ready]

features:
  siglip2:
    kind: grid
    source: transformers
    network: google/siglip2-base-patch16-224
    image_size: 192
    pool_to: 6
    with_embedding: true
    precision: int8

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
      input_dropout: 0.2
      dropout: 0.1
    vocabulary: {min_count: 5}
    training:
      epochs: 6
      min_steps: 0
      batch_images: 20
      label_smoothing: 0.1
      unigram_bias: false
      optimiser: adamw
      learning_rate: 1.0e-3
      weight_decay: 0.01
      schedule: one_cycle
      clip_norm: 10
      average_epochs: 1
      select_by: CIDEr
      validation: &decoding {beam: 3, length_normalisation: 0.7, no_repeat_ngram: 3}
    decoding: *decoding
  # The first self-critical epochs go to undoing the label smoothing.
  ready_warm_up:
    follows: ready_cross_entropy
    training: &self_critical
      samples: 5
      epochs: 3
      batch_images: 20
      learning_rate: 1.0e-4
      average_epochs: 0.5
      select_by: CIDEr
  ready:
    follows: ready_warm_up
    training: {<<: *self_critical, epochs: 6, schedule: one_cycle, learning_rate: 2.0e-4}

compute:
  shards: 4
  checkpoint_minutes: 2
