apiVersion: v2
name: nybble
description: An inference server for language models with quantized weights and KV cache
type: application
version: 0.1.0
appVersion: 0.1.0
# For the preStop sleep action.
kubeVersion: ">=1.30.0-0"
annotations:
  artifacthub.io/license: Apache-2.0
