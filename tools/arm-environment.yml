# The cross compiler with which `./run lint` builds the kernels for Arm, in .env/arm.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - gxx_impl_linux-aarch64=14.3
