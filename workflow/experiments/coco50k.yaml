# 50,000 of COCO's photos in Karpathy's splits, at sizes that two cores can afford.
# The study has not been run. Up-Down's settings were chosen on validation, in pilots on 7,522 photos.
# COCO is downloaded, unless a copy with these photos is named: --config 'dataset={folder: FOLDER}'
experiment: coco50k
dataset:
  name: coco
  only: coco50k.txt
preset: small
metrics: [chair]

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

defaults:
  model: {input_dropout: 0.1, dropout: 0.1}
  training: {epochs: 4, select_within: 2, batch_images: 50, learning_rate: 4.0e-3, precision: bf16}

variants:
  updown_scst:
    # At 3e-4, two epochs did not regain the parent's CIDEr.
    training:
      {samples: 5, epochs: 2, batch_images: 25, learning_rate: 1.0e-3, schedule: one_cycle}
  transformer:
    training: {learning_rate: 2.5e-3}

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

compute:
  shards: 10
