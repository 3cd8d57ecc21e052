# CUDA 12, for drivers from 525 on. `./run` installs it into .env/cuda12 if it needs it.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - cuda-version=12.9
  - cuda-nvcc-impl
  - libcublas-dev
  - nccl=2.29
