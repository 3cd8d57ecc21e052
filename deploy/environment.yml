# What makes the archive and the wheel. `./run package` installs it into .env/package.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - pip
  - setuptools>=77
  - patchelf=0.19
  - xz=5
