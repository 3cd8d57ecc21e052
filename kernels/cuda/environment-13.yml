# CUDA 13, for drivers from 580 on. `./run` installs it into .env/cuda13 if it needs it.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - cuda-version=13.0
  - cuda-nvcc-impl
  - libcublas-dev
  - nccl=2.29
