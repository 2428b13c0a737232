# For generated scenes: all fourteen variants in minutes on two cores.

features:
  grid: {kind: grid, network: resnet18.a1_in1k, image_size: 128}
  # A detector that learnt from photographs sees nothing in flat shapes.
  regions: {kind: regions, source: fixed_boxes}
  saliency: {kind: saliency, image_size: 112}

defaults:
  model:
    hidden_size: 128
    word_size: 128
    attention_size: 64
    project_to: 128
    normalise_features: true
    dropout: 0.1
    encoder_layers: 1
    decoder_layers: 2
    heads: 4
    inner_size: 256
  training:
    epochs: 6
    batch_images: 10
    optimiser: adamw
    learning_rate: 4.0e-3
    weight_decay: 0.01
    schedule: one_cycle
    clip_norm: 10
    select_by: CIDEr
    validation: {beam: 1}
  self_critical:
    epochs: 2
    batch_images: 20
    learning_rate: 2.0e-4
    select_by: CIDEr

variants:
  transformer:
    training: {learning_rate: 2.0e-3}
