# COCO 2014 with Karpathy's splits, at the papers' settings. docs/cluster.md says what it needs.
# Everything is downloaded, unless dataset.folder names a copy with train2014/ and val2014/.
dataset:
  name: coco
preset: paper
