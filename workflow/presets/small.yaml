# For hundreds to thousands of photos, at sizes that two cores can afford. Chosen on Flickr8k's
# validation split, where seeds alone move CIDEr by a point or two.

features:
  grid: {kind: grid, network: resnet50.a1_in1k, image_size: 224}
  # The same network's map, sampled twice as densely.
  fine_grid: {kind: grid, network: resnet50.a1_in1k, image_size: 224, stride: 16}
  # No box is under a cell of that map, and the image's quarters and ninths keep the background.
  regions: {kind: regions, source: detr, backbone: fine_grid, tiles: 14, min_area: 0.005}
  saliency: {kind: saliency}

# Every LSTM has these, so that two variants differ in one thing.
defaults:
  model:
    hidden_size: 256
    word_size: 256
    attention_size: 128
    project_to: 256
    normalise_features: true
    input_dropout: 0.2
    dropout: 0.3
  training:
    epochs: 8
    # A few hundred images get more epochs.
    min_steps: 400
    batch_images: 20
    label_smoothing: 0.1
    # Without it, Up-Down's two layers spend most of a short run recovering from its first steps.
    unigram_bias: true
    optimiser: adamw
    learning_rate: 3.0e-3
    weight_decay: 0.01
    schedule: one_cycle
    clip_norm: 10
    average_epochs: 1
    select_by: CIDEr
    # Without length normalisation, CIDEr is 1 to 3 points lower.
    validation: &decoding {beam: 3, length_normalisation: 0.7}
  self_critical:
    epochs: 4
    batch_images: 20
    learning_rate: 5.0e-5
    select_by: CIDEr
  decoding: *decoding

variants:
  soft:
    # Xu et al.'s 0.33 is for 196 cells. On 49 it holds attention flat.
    model: {doubly_stochastic: 0.08}
  updown_scst:
    # With 5 samples the baseline is too noisy to gain anything.
    training: {samples: 16, epochs: 6}
  transformer:
    # A third layer overfits ResNet-50's features.
    model: {encoder_layers: 1, decoder_layers: 2, inner_size: 512, dropout: 0.1}
    training: {learning_rate: 1.0e-3}

compute:
  shards: 4
