# attncap run experiment.yaml
experiment: own_family
plugins: [dot_product.py, word_precision.py]

dataset:
  scenes: {train: 800, val: 40, test: 100}

variants:
  dot_product:
    model: {family: dot_product, temperature: 1.0}
run: [spatial, dot_product]

metrics:
  word_precision: {shortest: 3}
scorer: fast

report:
  pairs:
    - {variant: dot_product, against: spatial}
