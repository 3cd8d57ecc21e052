# The SDKs and frameworks with which applications call a model, which need newer packages than those
# of tests/environment.yml allow. `./run test` installs them into .env/applications.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - pytest=9.1
  - psutil=7.2
  - pip
  - pip:
      - anthropic==2.25.0
      - instructor==1.18.0
      - langchain==1.7.1
      - langchain-anthropic==1.9.3
      - langchain-openai==1.8.11
      - litellm==1.115.1
      - openai==3.76.1
      - openai-agents==0.30.0
      - openapi-spec-validator==0.9.0
      - pydantic-ai-slim==2.84.0
      # For the harness.
      - grpcio==1.86.1
      - grpcio-tools==1.86.1
      # What those bring with them, held at versions that work together.
      - httpx==0.29.0
      - httpx2==2.18.4
      - jsonschema==4.26.0
      - langchain-core==1.9.7
      - langgraph==1.3.6
      - mcp==2.4.1
      - protobuf==7.37.1
      - pydantic==2.14.4
      - tiktoken==0.14.0
