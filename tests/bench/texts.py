"""Texts that no gateway has seen: random runs of paragraphs from Debian's fortunes and Python's own source."""

import base64
import json
import os
import random
import re
import sysconfig
from functools import cache
from pathlib import Path

FORTUNES = Path(os.environ["FORTUNES"])
RANDOM = random.Random(1)


@cache
def _paragraphs(kind):
    if kind == "code":
        files = sorted(Path(sysconfig.get_path("stdlib")).glob("[a-z]*.py"))
        return [part + "\n\n" for file in files for part in file.read_text().split("\n\n")]
    names = ["chinese"] if kind == "Chinese" else ["cookie", "people", "science", "politics", "work", "computers"]
    texts = [re.sub(r"\x1b\[[\d;]*m", "", (FORTUNES / name).read_text()) for name in names]
    return [part + "\n\n" for text in texts for part in text.split("\n%\n")]


def text(size, kind="prose"):
    """About `size` bytes, with a number in front so that no two are the same."""
    parts, length = [f"{RANDOM.getrandbits(40)} "], 0
    while length < size:
        parts.append(RANDOM.choice(_paragraphs(kind)))
        length += len(parts[-1].encode())
    return "".join(parts).encode()[:size].decode(errors="ignore")


def _turns(size):
    count = 1 if size < 4000 else size // 8000 * 2 + 1
    return [("user" if turn % 2 == 0 else "assistant", text(size // count)) for turn in range(count)]


def _messages(size):
    return [{"role": role, "content": content} for role, content in _turns(size)]


def encode(body):
    return json.dumps(body, ensure_ascii=False, separators=(",", ":")).encode()


def call(api, size, stream=False, model=None):
    """The path and body of a request with about `size` bytes of text. As SDKs do, it names the model last."""
    options = {"stream": True} if stream else {}
    if api == "gemini":
        contents = [{"role": role.replace("assistant", "model"), "parts": [{"text": t}]} for role, t in _turns(size)]
        method = "streamGenerateContent?alt=sse" if stream else "generateContent"
        return f"/v1beta/models/gemini-2.5-flash:{method}", encode({"contents": contents})
    path, body = {
        "chat": lambda: ("/v1/chat/completions", {"messages": _messages(size), "max_tokens": 256}),
        "responses": lambda: ("/v1/responses", {"input": _messages(size), "max_output_tokens": 256}),
        "completions": lambda: ("/v1/completions", {"prompt": text(size), "max_tokens": 256}),
        "embeddings": lambda: ("/v1/embeddings", {"input": [content for _, content in _turns(size)]}),
        "messages": lambda: ("/v1/messages", {"messages": _messages(size), "max_tokens": 256}),
    }[api]()
    model = model or ("claude-sonnet-4-5" if api == "messages" else "gpt-4o-mini")
    return path, encode(body | {"model": model} | options)


def huge(shape, size):
    """A chat request of about `size` bytes."""
    if shape == "100,000 messages":
        count = size * 100_000 // (25 << 20)
        messages = [{"role": "user", "content": text(225)} for _ in range(count)]
    elif shape == "base64":
        url = "data:image/png;base64," + base64.b64encode(RANDOM.randbytes(size * 3 // 4)).decode()
        messages = [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": url}}]}]
    else:
        messages = [{"role": "user", "content": "a" * size if shape == "one letter" else text(size * 24 // 25)}]
    return "/v1/chat/completions", encode({"messages": messages, "model": "gpt-4o-mini"})
