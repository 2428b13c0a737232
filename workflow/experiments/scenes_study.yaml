# The claims in docs/results.md that need ground truth: the default experiment, with three seeds.
experiment: scenes_study
seeds: [1, 2, 3]

run: [no_attention, soft, hard, spatial, adaptive, updown, transformer, transformer_sca]
