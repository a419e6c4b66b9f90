"""model_client.py openai|anthropic URL KEY... streams one call with each key, by the official client.

It prints the text or the error of each as a line of JSON.
"""

import importlib
import json
import sys

api, url, *keys = sys.argv[1:]
library = importlib.import_module(api)
call = {"model": "small-1", "max_tokens": 8, "messages": [{"role": "user", "content": "hi"}]}


def stream(key):
    if api == "openai":
        client = library.OpenAI(base_url=f"{url}/v1", api_key=key)
        chunks = client.chat.completions.create(stream=True, temperature=0, **call)
        return "".join(chunk.choices[0].delta.content or "" for chunk in chunks)
    with library.Anthropic(base_url=url, api_key=key).messages.stream(**call) as events:
        return events.get_final_text()


for key in keys:
    try:
        print(json.dumps(stream(key)))
    except library.APIStatusError as error:
        print(json.dumps([type(error).__name__, error.body.get("error", error.body)["type"]]))
