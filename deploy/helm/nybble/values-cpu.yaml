# The default model on two cores, for trying the chart on a cluster without GPUs.
device: cpu
flags:
  quantize: int8
  kv-cache-memory: 512MiB
resources:
  requests: {cpu: "1", memory: 1Gi}
  limits: {cpu: "2", memory: 2Gi}
tolerations: []
