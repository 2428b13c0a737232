# The study in docs/results.md. Flickr8k is downloaded, unless a copy is named:
#   --config 'dataset={folder: FOLDER}'
dataset:
  name: flickr8k
preset: small
