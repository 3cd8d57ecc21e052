# text-generation, which needs a huggingface_hub too old for transformers, and the oldest grpcio and
# protobuf that the Python SDK supports. `./run test` installs them into .env/old-clients.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.11
  - pytest=9.1
  - psutil=7.2
  - pip
  - pip:
      - grpcio==1.49.1
      - grpcio-tools==1.49.1
      - huggingface-hub==0.36.0
      - protobuf==4.21.12
      - setuptools==80.9.0 # This grpcio-tools imports pkg_resources.
      - text-generation==0.7.0
