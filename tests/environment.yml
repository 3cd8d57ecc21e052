# What the end-to-end tests and benchmarks need: clients, and the references that supply expected
# values. `./run test` installs them into .env/test.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - pytest=9.1
  - psutil=7.2
  - grpcio=1.78
  - grpcurl=1.9
  - grpcio-tools=1.78
  - pytorch-cpu=2.10
  - transformers=5.17
  - tokenizers=0.23
  - sentencepiece=0.2.1
  - gguf=0.17
