# For generated scenes: all fourteen variants in minutes on two cores.

features:
  grid: {kind: grid, network: resnet18.a1_in1k, image_size: 128}
  # A detector that learnt from photographs sees nothing in flat shapes. The whole picture, its
  # quarters and its ninths are enough to hold three of them.
  regions: {kind: regions, source: fixed_boxes, count: 14}
  saliency: {kind: saliency, image_size: 42}

# At these sizes a step's time is mostly Python's, so narrower layers would save little.
defaults:
  model:
    hidden_size: 96
    word_size: 64
    attention_size: 48
    project_to: 96
    normalise_features: true
    dropout: 0
    # The report's 0.005 suits its 50 epochs. Here it holds the LSTM still for most of the run.
    arnet_weight: 0.0005
    encoder_layers: 1
    decoder_layers: 2
    heads: 4
    inner_size: 128
  training:
    epochs: 6
    batch_images: 10
    unigram_bias: true
    optimiser: adamw
    learning_rate: 8.0e-3
    weight_decay: 0.01
    schedule: one_cycle
    clip_norm: 10
    select_by: CIDEr
    # On a CPU this is fp32. At these sizes bfloat16 is the slower.
    precision: tf32
  self_critical:
    epochs: 3
    samples: 8
    batch_images: 20
    learning_rate: 1.5e-3
    schedule: one_cycle
    select_by: CIDEr
    precision: tf32

variants:
  soft:
    # All that it says passes through a layer of the words' size.
    model: {word_size: 128, doubly_stochastic: 0.027}  # 0.33 for 196 cells, scaled to 16
  transformer:
    training: {epochs: 3, learning_rate: 4.0e-3}

compute:
  # Each job spends seconds on one core loading its network, so they run side by side.
  extraction_threads: 1
