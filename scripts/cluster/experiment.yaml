# What check_cluster.sh runs: seconds of training, with a checkpoint after every epoch.
dataset:
  scenes: {train: 40, val: 6, test: 8}
run: [soft]
features:
  grid: {image_size: 64}
defaults:
  training: {epochs: 40, batch_images: 20}
scorer: fast
report: {resamples: 50, pictures: 1, gallery: 2}
# The GPUs are stand-ins, so the script reserves them by hand for jobs that compute on CPUs.
compute: {device: cpu, training_hours: 0.5, checkpoint_minutes: 0, extraction_threads: 1}
