# Release 0.1.0 (commit a88fe0a) wrote the files beside this one from these settings.
dataset:
  scenes: {train: 200, val: 4, test: 6, image_size: 64}
features:
  grid: {image_size: 64}
  regions: {count: 5}
  saliency: {image_size: 56}
defaults:
  model: {hidden_size: 16, word_size: 12, attention_size: 8, project_to: 8, heads: 2, inner_size: 16}
  training: {epochs: 12, learning_rate: 0.02, precision: fp32}
variants:
  mine: {extends: updown_arnet_sentinel, model: {saliency: true}}
  pair: {ensemble: [hard, adaptive]}
run: [hard, adaptive, mine, transformer_sca, pair]
report: {resamples: 200, pairs: [{variant: adaptive, against: hard}]}
