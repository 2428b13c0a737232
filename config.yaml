# The default experiment, and the definition of every variant. docs/configuration.md has every key.
# Other experiments are laid over this file:
#   snakemake --cores all --configfile workflow/experiments/flickr8k.yaml

# With no name and no paths, the data set is `scenes`: generated pictures of coloured shapes.
dataset:
  scenes: {train: 1000, val: 100, test: 200}

# Networks, sizes and training budgets come from a file in workflow/presets: `auto` is `tiny` for
# scenes and `small` for photos. Whatever is set here or in an experiment wins over the preset.
preset: auto

work_dir: work
results_dir: results
seeds: [1]

run:
  - no_attention
  - soft
  - hard
  - spatial
  - adaptive
  - updown
  - updown_arnet
  - updown_sentinel
  - updown_one_layer
  - updown_arnet_sentinel
  - updown_saliency
  - updown_scst
  - transformer
  - transformer_sca

variants:
  # Xu et al., "Show, Attend and Tell"
  soft:
    model: {family: show_attend_tell, attention: soft}
  hard:
    extends: soft
    model: {attention: hard, doubly_stochastic: 0}
  no_attention:
    extends: soft
    model: {attention: none, doubly_stochastic: 0}

  # Lu et al., "Knowing When to Look"
  spatial:
    model: {family: adaptive, sentinel: false}
  adaptive:
    extends: spatial
    model: {sentinel: true}

  # Anderson et al., "Bottom-Up and Top-Down Attention", and Suleymanzade and Ahmed's ablations
  updown:
    features: regions
    model: {family: updown}
  updown_arnet:
    extends: updown
    model: {arnet: attention}
  updown_sentinel:
    extends: updown
    model: {sentinel: true}
  updown_one_layer:
    extends: updown
    model: {one_layer: true}
  updown_arnet_sentinel:
    extends: updown
    model: {arnet: attention, sentinel: true}
  updown_arnet_both:
    extends: updown
    model: {arnet: both}
  updown_grid:
    extends: updown
    features: grid
  updown_saliency:
    extends: updown
    model: {saliency: true}
  updown_scst:
    follows: updown

  # Ngo and Shim, "Spatial Cross-Attention for Transformer-based Image Captioning"
  transformer:
    model: {family: transformer}
  transformer_sca:
    extends: transformer
    model: {spatial_cross_attention: true}

report:
  ablation:
    baseline: updown
    rows:
      - updown_arnet
      - updown_sentinel
      - updown_one_layer
      - updown_arnet_sentinel
      - updown_arnet_both
      - updown_saliency
  pairs:
    - {variant: soft, against: no_attention}
    - {variant: hard, against: soft}
    - {variant: adaptive, against: spatial}
    - {variant: updown, against: updown_grid}
    - {variant: updown_scst, against: updown}
    - {variant: transformer_sca, against: transformer}
