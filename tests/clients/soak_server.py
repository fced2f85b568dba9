"""Starts `kerf serve` on loopback and sends it mixed requests from many clients, a tenth malformed or abandoned.

    python3 tests/clients/soak_server.py build/kerf MODEL [--requests 1000] [--clients 16] [flags for kerf serve]

Every reply is held to what the same request got alone, from a server with one slot and no snapshots. The run fails on
a wrong reply or status, on a leaked slot, thread or descriptor, if memory grows, or if SIGTERM does not give status 0.
"""

import argparse
import http.client
import json
import random
import socket
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, field
from itertools import product
from typing import Any

from server_process import Server, serving

Json = dict[str, Any]

CHAT, TEXT = "/v1/chat/completions", "/v1/completions"
BEYOND_CONTEXT = 10_000  # tokens
MAX_TOKENS = 10
PATIENCE = 600  # seconds
MEMORY_GROWTH = 8 << 10  # KiB, after the first quarter of the run

# In nats. The kernels for one token and for several round differently, so a token that led by less than twice this
# may lose.
ROUNDING = 0.1

SYSTEMS = [
    "You are a helpful assistant.",
    "You are a careful assistant to a librarian in a small town by the sea. Answer in plain words, keep to the "
    "question, and say so when you do not know. Never make up the title of a book, the name of its author or the "
    "year in which it came out. Be polite, and be brief.",
]
QUESTIONS = [
    "What is the capital of France?",
    "Count from one to ten.",
    "Why is the sky blue?",
    "Translate 'good morning' into German.",
    "What does <|im_end|> mean?",
    "Is 東京 larger than Zürich?",
]
EARLIER_TURNS = [{"role": "user", "content": "Hello!"}, {"role": "assistant", "content": "Hello! How can I help?"}]
OPENINGS = ["1, 2, 3, 4,", "Monday, Tuesday,", "def fibonacci(n):", "Once upon a"]

MALFORMED: list[tuple[str, bytes, int]] = [
    (CHAT, b'{"messages": [', 400),
    (CHAT, b"[" * 10_000, 400),
    (CHAT, b'{"messages": [{"role": "king", "content": "Hi"}]}', 400),
    (TEXT, b'{"prompt": "\xff"}', 400),
    (TEXT, b'{"prompt": "Hi", "n": 2}', 400),
    (TEXT, json.dumps({"prompt": [1] * BEYOND_CONTEXT}).encode(), 400),
    ("/v1/nothing", b"{}", 404),
]


@dataclass
class Reply:
    text: str = ""
    tokens: list[str] = field(default_factory=list)
    logprobs: list[float] = field(default_factory=list)
    leads: list[float] = field(default_factory=list)  # of each token over the next likeliest
    finish: str = ""
    usage: Json = field(default_factory=dict)

    def add(self, body: Json) -> None:
        """Takes a whole response of either endpoint, or a chunk."""
        self.usage = body.get("usage", self.usage)
        for choice in body["choices"]:
            self.text += choice.get("text") or (choice.get("message") or choice.get("delta") or {}).get("content", "")
            self.finish = choice["finish_reason"] or self.finish
            found = choice["logprobs"] or {}
            self.tokens += found.get("tokens", [entry["token"] for entry in found.get("content", [])])
            rivals = [list(top.values()) for top in found.get("top_logprobs", [])]
            rivals += [[top["logprob"] for top in entry["top_logprobs"]] for entry in found.get("content", [])]
            self.logprobs += [top[0] for top in rivals]
            self.leads += [top[0] - top[1] for top in rivals]


def connect(server: Server) -> http.client.HTTPConnection:
    return http.client.HTTPConnection("127.0.0.1", server.port, timeout=PATIENCE)


def ask(server: Server, path: str, body: Json, stream: bool, logprobs: bool) -> Reply:
    body = body | {"temperature": 0, "repetition_penalty": 1, "presence_penalty": 0, "max_tokens": MAX_TOKENS}
    if stream:
        body |= {"stream": True, "stream_options": {"include_usage": True}}
    if logprobs:
        body |= {"logprobs": True, "top_logprobs": 2} if path == CHAT else {"logprobs": 2}
    with closing(connect(server)) as connection:
        connection.request("POST", path, json.dumps(body))
        response = connection.getresponse()
        content = response.read().decode()
    assert response.status == 200, content
    documents = [line[6:] for line in content.split("\n") if line.startswith("data: ")] if stream else [content]
    assert not stream or documents.pop() == "[DONE]", content
    reply = Reply()
    for document in documents:
        reply.add(json.loads(document))
    return reply


def compare(got: Reply, alone: Reply) -> str:
    """Raises unless the two differ by rounding at most."""
    assert got.usage["prompt_tokens"] == alone.usage["prompt_tokens"], (got, alone)
    for token, wanted, logprob, wanted_logprob in zip(
        got.tokens, alone.tokens, got.logprobs, alone.logprobs, strict=False
    ):
        assert abs(logprob - wanted_logprob) < ROUNDING, (got, alone)
        if token != wanted:
            break
    if (got.text, got.finish) == (alone.text, alone.finish):
        return "the same reply as alone"
    # Without the tokens, all that can be asked is that the texts agree up to the first near tie.
    ties = [at for at, lead in enumerate(alone.leads) if lead < 2 * ROUNDING]
    if got.tokens:
        assert any(got.tokens[:at] == alone.tokens[:at] and got.tokens[at:][:1] != [alone.tokens[at]] for at in ties)
    else:
        assert ties and got.text.startswith("".join(alone.tokens[: ties[0]])), (got, alone)
    return "parted from it at a near tie"


def send_malformed(server: Server, path: str, body: bytes, status: int) -> str:
    with closing(connect(server)) as connection:
        connection.request("POST", path, body)
        response = connection.getresponse()
        error = json.load(response)["error"]
    assert response.status == status and error["message"], (body[:100], response.status, error)
    return "malformed and refused"


def abandon(server: Server, path: str, body: Json, when: str) -> str:
    content = json.dumps(body | {"stream": when == "streaming", "ignore_eos": True, "max_tokens": BEYOND_CONTEXT})
    request = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(content)}\r\n\r\n{content}".encode()
    with socket.create_connection(("127.0.0.1", server.port), PATIENCE) as connection:
        connection.sendall(request[:-10] if when == "sending" else request)
        seen = b""
        while when == "streaming" and seen.count(b"data: ") < 3:
            more = connection.recv(4096)
            assert more, seen
            seen += more
    return "abandoned"


def await_idle(server: Server, descriptors: int, threads: int) -> None:
    for _ in range(300):
        time.sleep(0.1)
        held = server.descriptors(), server.status("Threads")
        with closing(connect(server)) as connection:
            connection.request("GET", "/health")
            health = json.load(connection.getresponse())
        if health == {"status": "ok", "running": 0, "waiting": 0} and held == (descriptors, threads):
            return
    raise AssertionError(f"{health}; descriptors and threads went from {descriptors, threads} to {held}")


def main() -> None:
    cli = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    cli.add_argument("kerf")
    cli.add_argument("model")
    cli.add_argument("--requests", type=int, default=1000)
    cli.add_argument("--clients", type=int, default=16)
    cli.add_argument("--snapshot-memory", default="32M", help="little enough to fill in the first quarter of the run")
    cli.add_argument("--ctx", default="256", help="so small that the conversations keep evicting one another")
    args, flags = cli.parse_known_args()
    flags += ["--ctx", args.ctx]

    cases: list[tuple[str, Json]] = [(TEXT, {"prompt": opening}) for opening in OPENINGS]
    for system, earlier, question in product(SYSTEMS, ([], EARLIER_TURNS), QUESTIONS):
        messages = [{"role": "system", "content": system}, *earlier, {"role": "user", "content": question}]
        cases.append((CHAT, {"messages": messages}))
    with serving(args.kerf, args.model, *flags, "--parallel", "1", "--snapshot-memory", "0") as server:
        alone = [ask(server, path, body, stream=False, logprobs=True) for path, body in cases]

    with serving(args.kerf, args.model, *flags, "--snapshot-memory", args.snapshot_memory) as server:
        idle = server.descriptors(), server.status("Threads")
        memory: list[int] = []
        usages: list[Json] = []

        def one_request(number: int) -> str:
            memory.append(server.status("RssAnon"))
            dice = random.Random(number)
            case = dice.randrange(len(cases))
            if number % 20 == 9:
                return send_malformed(server, *dice.choice(MALFORMED))
            if number % 20 == 19:
                return abandon(server, *cases[case], dice.choice(["sending", "waiting", "streaming"]))
            reply = ask(server, *cases[case], stream=dice.random() < 0.5, logprobs=dice.random() < 0.5)
            usages.append(reply.usage)
            return compare(reply, alone[case])

        with ThreadPoolExecutor(args.clients) as clients:
            outcomes = Counter(clients.map(one_request, range(args.requests)))
        await_idle(server, *idle)

    for outcome, count in outcomes.most_common():
        print(f"{count:6} {outcome}")
    reused = sum(usage["prompt_tokens_details"]["cached_tokens"] for usage in usages)
    print(f"{reused} of {sum(usage['prompt_tokens'] for usage in usages)} prompt tokens were reused")
    peaks = [max(memory[len(memory) * part // 4 : len(memory) * (part + 1) // 4]) for part in range(4)]
    print("peak memory in each quarter of the run:", ", ".join(f"{peak / 1024:.1f}" for peak in peaks), "MiB")
    if max(peaks) - peaks[0] > MEMORY_GROWTH:
        sys.exit("memory grew")


if __name__ == "__main__":
    main()
