# What fetches the source of XGrammar. The first build installs it into .env/sources.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - pip
  # pip reads a source release's name and version through its build system, which is these two.
  - scikit-build-core=1.1
  - setuptools-scm=10.3
