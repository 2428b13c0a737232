# 50,000 of COCO's photos in Karpathy's splits, at sizes that two cores can afford.
# No pilot has chosen these settings yet, and the study has not been run.
# COCO is downloaded, unless a copy with these photos is named: --config 'dataset={folder: FOLDER}'
experiment: coco50k
dataset:
  name: coco
  only: coco50k.txt
preset: small

features:
  # One pass of one frozen network gives both. No slot holds the whole image's embedding.
  fine_grid: {source: transformers, network: google/siglip2-base-patch16-224, stride: null}
  grid: {source: pooled, backbone: fine_grid, pool_to: 7}
  regions: {backbone: fine_grid, count: 36, tiles: 5}

defaults:
  training:
    epochs: 4
    select_within: 2
    # Not `auto`, which depends on the processor.
    precision: fp32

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
