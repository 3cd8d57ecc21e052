version: v2
modules:
  - path: proto
lint:
  use:
    - STANDARD
  except:
    # The service is nybble.v1.Generation, and its two generating calls take one request type.
    - SERVICE_SUFFIX
    - RPC_REQUEST_RESPONSE_UNIQUE
    - RPC_REQUEST_STANDARD_NAME
breaking:
  use:
    - FILE
  ignore:
    - proto/nybble/shard
