"""Lets the model call a function, and gives it the result. Usage: call_a_tool.py [HOST:PORT]"""

import sys

import nybble

weather = nybble.Tool(
    "get_weather",
    "Get the current weather in a city.",
    {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]},
)
messages = [{"role": "user", "content": "What is the weather in Paris?"}]
with nybble.Client(*sys.argv[1:2]) as client:
    response = client.generate(nybble.Chat(messages, tools=[weather]), max_new_tokens=64)
    messages.append(response.message)
    for call in response.tool_calls:
        messages.append(call.result({"city": call.parse()["city"], "celsius": 17}))
    if response.tool_calls:
        response = client.generate(nybble.Chat(messages, tools=[weather]), max_new_tokens=64)
    print(response.text)
