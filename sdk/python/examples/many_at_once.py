"""Sends several prompts, which the server runs as one batch. Usage: many_at_once.py [HOST:PORT]"""

import asyncio
import sys

import nybble


async def main() -> None:
    prompts = [f"The capital of {country} is" for country in ("France", "Japan", "Peru")]
    async with nybble.AsyncClient(*sys.argv[1:2]) as client:
        calls = [client.generate(prompt, max_new_tokens=16) for prompt in prompts]
        for response in await asyncio.gather(*calls):
            print(response.text)


asyncio.run(main())
