# The linters. `./run lint` installs them into .env/lint.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - clang=22
  - clang-format=22
  - clang-tools=22
  - python=3.12
  - ruff=0.16
  - mypy=1.20
  - shellcheck=0.11
  - buf=1.66
