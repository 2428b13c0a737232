# The claims in docs/results.md that need ground truth: the default experiment, for longer and with
# three seeds.
experiment: scenes_study
seeds: [1, 2, 3]

defaults:
  # At the `tiny` preset's last epoch, validation is still rising. So long a run needs no head start.
  training: {epochs: 15, unigram_bias: false}

run: [no_attention, soft, hard, spatial, adaptive, updown, transformer, transformer_sca]
