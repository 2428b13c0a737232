# Flickr30k with Karpathy's splits, at the papers' settings. docs/cluster.md says what it needs.
# Its images come by a request form. Name their folder: --config 'dataset={images: FOLDER}'
dataset:
  name: flickr30k
preset: paper
compute:
  shards: 8
