# What pip cannot provide. The rest comes from pyproject.toml.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - pip
  - pytorch=2.10.*=cpu*
  - torchvision>=0.25,<1
  - detectron2=0.6=cpu*
  - openjdk>=17
