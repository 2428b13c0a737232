# What pip cannot provide. The rest comes from pyproject.toml.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - pip
  - pytorch-gpu>=2.10,<3
  - torchvision>=0.25,<1
  - detectron2=0.6=cuda*
  - openjdk>=17
