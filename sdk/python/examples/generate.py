"""Continues a prompt. Usage: generate.py [HOST:PORT]"""

import sys

import nybble

with nybble.Client(*sys.argv[1:2]) as client:
    print(client.generate("The capital of France is", max_new_tokens=16).text)
