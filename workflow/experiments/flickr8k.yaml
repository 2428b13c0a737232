# The study in docs/results.md. Flickr8k is downloaded, unless a copy is named:
#   --config 'dataset={folder: FOLDER}'
dataset:
  name: flickr8k
preset: small
seeds: [1, 2, 3]

defaults:
  # Five epochs do as well as eight. Picking among the last ones by CIDEr is a lottery, which
  # triples the spread of perplexity between seeds.
  training: {epochs: 5, select_within: 2}

features:
  # As many slots as the grid has cells. The preset's 36 lose a point or two of validation CIDEr.
  regions: {count: 49, tiles: 30}
  siglip: {kind: grid, source: transformers, network: google/siglip-base-patch16-224}
  dino: {kind: grid, source: transformers, network: facebook/dinov2-base, pool_to: 8}

variants:
  hard:
    # Xu et al. sample for half of the images. In five epochs a quarter does better on validation.
    model: {hard: {expectation_share: 0.75}}
  # Xu et al.'s CNN is frozen; this trains its last stage too.
  soft_finetuned:
    follows: soft
    # This network's weights are large, and 1e-4 hardly moves them (docs/results.md).
    fine_tune: {stages: 1, learning_rate: 3.0e-3}
    training: {epochs: 1, min_steps: 0, learning_rate: 5.0e-4}
  # Its control: the same further epoch with the CNN frozen.
  soft_longer:
    extends: soft_finetuned
    fine_tune: {stages: 0}
  adaptive_bert:
    extends: adaptive
    word_vectors: {source: google-bert/bert-base-uncased}
  updown_scst:
    # It runs until two epochs bring no gain on validation.
    training: {samples: 8, epochs: 20, stop_after: 2, average_epochs: 1, learning_rate: 3.0e-4}
  transformer:
    # In five epochs, the preset's 1e-3 leaves validation perplexity about 1 higher.
    training: {learning_rate: 2.5e-3}

  # `best` and its members, chosen on validation. Self-critical training gives the Transformer 7
  # points there, but an ensemble does best with only that member tuned.
  best:
    ensemble: [siglip_transformer_scst, siglip_updown, dino_updown, siglip_soft]
    seeds: [1]
  siglip_transformer:
    extends: transformer
    features: siglip
    model: {decoder_layers: 3, inner_size: 1024, dropout: 0.2}
    training: &member_training
      epochs: 8
      average_epochs: 0
      select_within: 0
      unigram_bias: false
      learning_rate: 1.0e-3
      validation: {length_normalisation: 0}
  siglip_transformer_scst:
    follows: siglip_transformer
    training: {epochs: 4, samples: 5, learning_rate: 5.0e-5}
  siglip_updown:
    extends: updown
    features: siglip
    model: &wide
      hidden_size: 512
      project_to: 512
      attention_size: 256
      input_dropout: 0.3
      dropout: 0.5
    training: {<<: *member_training, learning_rate: 2.0e-3}
  dino_updown:
    extends: siglip_updown
    features: dino
  siglip_soft:
    extends: soft
    features: siglip
    model: {<<: *wide, doubly_stochastic: 0}
    training: {<<: *member_training, learning_rate: 1.5e-3}

run:
  - no_attention
  - soft
  - hard
  - soft_longer
  - soft_finetuned
  - spatial
  - adaptive
  - adaptive_bert
  - updown
  - updown_grid
  - updown_arnet
  - updown_sentinel
  - updown_one_layer
  - updown_arnet_sentinel
  - updown_arnet_both
  - updown_saliency
  - updown_scst
  - transformer
  - transformer_sca
  - best

report:
  pairs:
    - {variant: soft, against: no_attention}
    - {variant: hard, against: soft}
    - {variant: soft_finetuned, against: soft}
    - {variant: soft_finetuned, against: soft_longer}
    - {variant: adaptive, against: spatial}
    - {variant: adaptive_bert, against: adaptive}
    - {variant: updown, against: updown_grid}
    - {variant: updown_scst, against: updown}
    - {variant: transformer_sca, against: transformer}
  notes:
    - >-
      In the results that come with attncap, the photos had been squashed to 224 x 224.
