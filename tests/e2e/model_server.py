"""A model server on loopback that speaks five APIs, as their official clients describe them.

Every call uses 50 tokens of input, 20 of them cached, and one of output for each word. The header
X-Model has options as JSON: `words`, `piece` (bytes in each write), `pause_after` (events, or -1 for
before the header; until `go_on`), `status`, `no_usage`, `unbuffered`, and `abandoned`.
"""

import asyncio
import contextlib
import gzip
import json
import threading


def event(data, name=None):
    return (f"event: {name}\n" if name else "") + f"data: {json.dumps(data)}\n\n"


def typed(kind, **fields):
    return event({"type": kind} | fields, kind)


def chat(body, words):
    usage = {"prompt_tokens": 50, "completion_tokens": len(words), "total_tokens": 50 + len(words)}
    usage["prompt_tokens_details"] = {"cached_tokens": 20}
    head = {"id": "chatcmpl-1", "object": "chat.completion.chunk", "created": 1, "model": "m"}
    if not body.get("stream"):
        message = {"role": "assistant", "content": "".join(words)}
        choices = [{"index": 0, "message": message, "finish_reason": "stop"}]
        return head | {"object": "chat.completion", "choices": choices, "usage": usage}
    choices = [{"index": 0, "delta": {"content": word}, "finish_reason": None} for word in words]
    events = [event(head | {"choices": [choice]}) for choice in choices]
    if (body.get("stream_options") or {}).get("include_usage"):
        events.append(event(head | {"choices": [], "usage": usage}))
    return [*events, "data: [DONE]\n\n"]


def responses(body, words):
    usage = {"input_tokens": 50, "output_tokens": len(words)}
    usage["input_tokens_details"] = {"cached_tokens": 20}
    content = [{"type": "output_text", "text": "".join(words), "annotations": []}]
    whole = {"id": "r", "output": [{"type": "message", "content": content}], "usage": usage}
    if not body.get("stream"):
        return whole
    return [
        typed("response.created", response={"id": "r", "output": [], "usage": None}),
        *(typed("response.output_text.delta", delta=word) for word in words),
        typed("response.completed", response=whole),
    ]


def anthropic(body, words):
    usage = {"input_tokens": 30, "cache_read_input_tokens": 20, "output_tokens": len(words)}
    head = {"id": "m", "type": "message", "role": "assistant", "model": "m", "content": []}
    if not body.get("stream"):
        return head | {"content": [{"type": "text", "text": "".join(words)}], "usage": usage}
    deltas = [{"type": "text_delta", "text": word} for word in words]
    return [
        typed("message_start", message=head | {"usage": usage | {"output_tokens": 1}}),
        typed("content_block_start", index=0, content_block={"type": "text", "text": ""}),
        *(typed("content_block_delta", index=0, delta=delta) for delta in deltas),
        typed("content_block_stop", index=0),
        typed("message_delta", delta={}, usage={"output_tokens": len(words)}),
        typed("message_stop"),
    ]


def gemini(body, words):
    def part(text, count):
        usage = {"promptTokenCount": 50, "cachedContentTokenCount": 20, "thoughtsTokenCount": 1}
        usage["candidatesTokenCount"] = count - 1
        return {"candidates": [{"content": {"parts": [{"text": text}]}}], "usageMetadata": usage}

    if not body.get("stream"):
        return part("".join(words), len(words))
    return [event(part(word, count)) for count, word in enumerate(words, 1)]


def ollama(body, words):
    end = {"done": True, "prompt_eval_count": 50, "eval_count": len(words)}
    if not body.get("stream"):
        return {"message": {"content": "".join(words)}} | end
    lines = [{"message": {"content": word}, "done": False} for word in words]
    return [json.dumps(line) + "\n" for line in [*lines, end]]


APIS = {
    "/v1/chat/completions": chat,
    "/v1/responses": responses,
    "/v1/messages": anthropic,
    "/v1beta/models/small-1:generateContent": gemini,
    "/api/chat": ollama,
}


async def read_body(reader, headers):
    if "transfer-encoding" not in headers:
        return await reader.readexactly(int(headers.get("content-length", 0)))
    body = bytearray()
    while size := int(await reader.readline(), 16):
        body += (await reader.readexactly(size + 2))[:-2]
    await reader.readline()
    return bytes(body)


class ModelServer:
    def __init__(self, port):
        self.port, self.requests, self.paused, self.finished_tokens = port, [], 0, 0
        self.loop, self.gate = asyncio.new_event_loop(), asyncio.Event()
        self.server = self.loop.run_until_complete(
            asyncio.start_server(self.serve, "127.0.0.1", port, backlog=2048)
        )
        self.thread = threading.Thread(target=self.loop.run_forever, daemon=True)
        self.thread.start()

    def go_on(self):
        self.loop.call_soon_threadsafe(self.gate.set)

    def close(self):
        async def end():
            self.server.close()
            tasks = asyncio.all_tasks() - {asyncio.current_task()}
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

        asyncio.run_coroutine_threadsafe(end(), self.loop).result()
        self.loop.call_soon_threadsafe(self.loop.stop)
        self.thread.join()
        self.loop.close()

    async def serve(self, reader, writer):
        ends = (OSError, asyncio.IncompleteReadError, asyncio.CancelledError)
        with contextlib.suppress(*ends), contextlib.closing(writer):
            first, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().split("\r\n")[:-2]
            headers = {name.lower(): value for name, _, value in (h.partition(": ") for h in lines)}
            body = await read_body(reader, headers)
            self.requests.append((headers, body))
            await self.respond(writer, first.split(), headers, body)

    async def pause(self, options, events):
        if events == options.get("pause_after"):
            self.paused += 1
            await self.gate.wait()

    async def respond(self, writer, request_line, headers, body):
        options = json.loads(headers.get("x-model", "{}"))
        words = options.get("words", ["one", " two", " six"])
        words = [f" w{i}" for i in range(words)] if isinstance(words, int) else words
        api = APIS.get(request_line[1])
        is_call = api and body and "status" not in options and "no_usage" not in options
        reply = api(json.loads(body), words) if is_call else {}
        is_stream = isinstance(reply, list)
        events = [text.encode() for text in (reply if is_stream else [json.dumps(reply)])]
        head = f"HTTP/1.1 {options.get('status', 200)} OK\r\nConnection: close\r\n"
        head += f"Content-Type: {'text/event-stream' if is_stream else 'application/json'}\r\n"
        if "gzip" in headers.get("accept-encoding", ""):
            head, events = head + "Content-Encoding: gzip\r\n", [gzip.compress(b"".join(events))]
        if "pause_after" not in options:
            head += f"Content-Length: {sum(map(len, events))}\r\n"
        if "unbuffered" in options:
            head += "X-Accel-Buffering: no\r\n"
        await self.pause(options, -1)
        writer.write(f"{head}\r\n".encode())
        for count, text in enumerate(events):
            await self.pause(options, count)
            piece = options.get("piece", len(text))
            for start in range(0, len(text), piece):
                writer.write(text[start : start + piece])
                await writer.drain()
        if is_call and "abandoned" not in options:
            self.finished_tokens += 50 + len(words)
