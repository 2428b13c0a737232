# attncap run experiment.yaml all pdf
experiment: paper

dataset:
  scenes: {train: 300, val: 30, test: 50}
features:
  grid: {image_size: 64}

variants:
  # Four points from two trainings. The best on validation goes on to the test split.
  tuned:
    extends: spatial
    sweep:
      training: {learning_rate: [1.0e-3, 8.0e-3]}
      decoding: {beam: [2, 5]}
  # The winner's models, decoded in another way.
  greedy:
    extends: tuned
    decoding: {beam: 1}
  # Each picture has a caption of the training picture that is nearest to it in pixels.
  retrieval:
    predictions: retrieval.json
run: [retrieval, greedy, tuned]
seeds: [1, 2]

metrics: [diversity]
scorer: fast

report:
  names: {retrieval: Nearest neighbour, greedy: "Spatial, greedy", tuned: Spatial}
  columns: [Seeds, B-4, CIDEr, Novel, Length]
  pairs:
    - {variant: tuned, against: retrieval}
    - {variant: tuned, against: greedy}
