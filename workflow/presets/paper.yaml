# The papers' settings. "Ours" marks what a paper leaves open.

features:
  vgg: {kind: grid, network: vgg19.tv_in1k, image_size: 224}
  grid: {kind: grid, network: resnet152.tv_in1k, image_size: 224}
  regions: {kind: regions, source: detectron2, detector: visual_genome}
  saliency: {kind: saliency}

defaults:
  vocabulary: {min_count: 5}  # ours
  training: {select_by: Bleu_4}
  decoding: {beam: 3}
  self_critical:  # ours
    samples: 5
    optimiser: adam
    learning_rate: 5.0e-5
    batch_images: 10
    epochs: 10
    select_by: CIDEr

variants:
  soft:
    features: vgg
    model: {word_size: 512, hidden_size: 1800, attention_size: 512, doubly_stochastic: 0.33}
    vocabulary: {min_count: 1, size: 10000}
    # The rate, the epochs and the patience are ours.
    training: {optimiser: adam, learning_rate: 4.0e-4, batch_images: 13, epochs: 30, stop_after: 5}
  spatial:
    model: {word_size: 512, hidden_size: 512, attention_size: 512}
    vocabulary: {min_count: 1, size: 6000}
    training: {optimiser: adam, learning_rate: 4.0e-4, batch_images: 13, epochs: 12}
  updown:
    model: {word_size: 1024, hidden_size: 1024, attention_size: 1024, dropout: 0.5}
    training:
      optimiser: adamax
      learning_rate: 0.01
      batch_images: 20
      epochs: 50
      schedule: plateau
      plateau_epochs: 5
      plateau_factor: 0.75
      stop_after: 20
      validation: {beam: 5}
    decoding: {beam: 5}
  transformer:  # ours
    model:
      hidden_size: 512
      encoder_layers: 6
      decoder_layers: 6
      heads: 8
      inner_size: 2048
      dropout: 0.1
    training:
      optimiser: adam
      learning_rate: 3.125e-4  # the peak of Vaswani et al.'s schedule: (512 * 20000) ** -0.5
      schedule: inverse_sqrt
      warmup_steps: 20000
      batch_images: 10
      epochs: 15

compute:
  threads: 4
  shards: 32
  memory_gb: 16
  training_hours: 24
  checkpoint_minutes: 10
