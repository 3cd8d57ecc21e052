"""Prints an answer as it is written. Usage: stream_chat.py [HOST:PORT]"""

import sys

import nybble

messages = [{"role": "user", "content": "Name three rivers."}]
with nybble.Client(*sys.argv[1:2]) as client:
    for chunk in client.generate_stream(messages, max_new_tokens=32):
        print(chunk.text, end="", flush=True)
print()
