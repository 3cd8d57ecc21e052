"""Quantized checkpoints, each written and dequantized by the package that defines its format.

A writer takes a float model's folder and a new folder. It fills the new one, and returns a
transformers model in fp32 that holds the package's own reading of those files.
"""

import os

# GPTQModel would compile C++ to pack and to dequantize. It has plain torch for both.
os.environ["GPTQMODEL_DISABLE_PACK_EXT"] = "1"
os.environ["TORCHDYNAMO_DISABLE"] = "1"
# Its default on two cores is one worker, which it then refuses as too few.
os.environ["GPTQMODEL_CPU_WORKERS"] = "2"
