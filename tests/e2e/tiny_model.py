"""Writes a model of a few kilobytes for llama.cpp. Its weights are random, and it knows two words."""

import random
import struct

WIDTH = 32
TOKENS = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256)), "▁yes", "▁no"]


def text(value):
    return struct.pack("<Q", len(value.encode())) + value.encode()


def typed(value):
    kinds = {
        int: (4, struct.Struct("<I").pack),
        float: (6, struct.Struct("<f").pack),
        str: (8, text),
    }
    if not isinstance(value, list):
        kind, pack = kinds[type(value)]
        return struct.pack("<I", kind) + pack(value)
    kind, pack = kinds[type(value[0])]
    return struct.pack("<IIQ", 9, 5 if kind == 4 else kind, len(value)) + b"".join(map(pack, value))


def write(path):
    settings = {
        "general.architecture": "llama",
        "llama.context_length": 2048,
        "llama.embedding_length": WIDTH,
        "llama.feed_forward_length": WIDTH,
        "llama.block_count": 1,
        "llama.attention.head_count": 1,
        "llama.attention.layer_norm_rms_epsilon": 1e-5,
        "tokenizer.ggml.model": "llama",
        "tokenizer.ggml.tokens": TOKENS,
        "tokenizer.ggml.scores": [0.0] * len(TOKENS),
        "tokenizer.ggml.token_type": [2, 3, 3, *[6] * 256, 1, 1],
    }
    chance = random.Random(1)

    def weights(rows):
        return [chance.gauss(0, 1) for _ in range(rows * WIDTH)]

    # One of the two words always has the highest score.
    word = weights(1)
    tensors = {"output": [0.0] * WIDTH * (len(TOKENS) - 2) + word + [-weight for weight in word]}
    tensors |= {"token_embd": weights(len(TOKENS))}
    tensors |= {name: weights(1) for name in ("output_norm", "blk.0.attn_norm", "blk.0.ffn_norm")}
    for name in ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"):
        tensors[f"blk.0.{name}"] = weights(WIDTH)
    head, data = b"GGUF" + struct.pack("<IQQ", 3, len(tensors), len(settings)), b""
    head += b"".join(text(name) + typed(value) for name, value in settings.items())
    for name, values in tensors.items():
        head += text(f"{name}.weight") + struct.pack(
            "<IQQIQ", 2, WIDTH, len(values) // WIDTH, 0, len(data)
        )
        data += struct.pack(f"<{len(values)}f", *values)
    path.write_bytes(head + bytes(-len(head) % 32) + data)
