"""Makes `kerf serve` switch between cached models under load, and checks every reply and the server's memory.

    python tests/clients/soak_models.py build/kerf MODEL MODEL MODEL --switches 200 --memory 1G -t 1

Further flags go to the server. Choose a --memory that holds any one of the models but not all.

Each reply must equal that of a server which has only that model. The runs are greedy and without drafts, and the server
takes one request of a model at a time, so that no difference can be put down to rounding. One client in ten leaves
early.
"""

import argparse
import http.client
import json
import random
import re
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from server_process import Server, serving

QUESTIONS = ["Name a color.", "What is a kerf?", "Count to five.", "Say hello in French."]
FLAGS = ["--temp", "0", "--draft", "off", "--parallel", "1", "--ctx", "256", "-n", "6"]
CLIENTS = 3
MOST_GROWTH = 8 << 10  # KiB


def ask(server: Server, model: str, question: str, streamed: bool, salt: str, leaves: bool = False) -> str | None:
    """With a salt of its own, a prompt is computed in the same steps each time."""
    body = {"model": model, "messages": [{"role": "user", "content": question}], "stream": streamed, "cache_salt": salt}
    connection = http.client.HTTPConnection("127.0.0.1", server.port, timeout=0.1 if leaves else 600)
    try:
        connection.request("POST", "/v1/chat/completions", json.dumps(body))
        response = connection.getresponse()
        text = response.read().decode()
    except TimeoutError:
        assert leaves
        return None
    finally:
        connection.close()
    assert response.status == 200 and (not streamed or text.endswith("data: [DONE]\n\n")), text
    parts: list[Any] = [json.loads(data) for data in (re.findall(r"^data: ({.*)", text, re.M) if streamed else [text])]
    assert all(part["model"] == model for part in parts), text
    return "".join(part["choices"][0]["delta" if streamed else "message"].get("content", "") for part in parts)


def switches(server: Server) -> int:
    return server.log.read_text().count("to make room for")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("kerf")
    parser.add_argument("models", nargs=3)
    parser.add_argument("--switches", type=int, default=200, help="unloads that make room")
    options, flags = parser.parse_known_args()
    models: list[str] = options.models

    expected: dict[tuple[str, str], str | None] = {}
    for model in models:
        with serving(options.kerf, model, *FLAGS, *flags) as server:
            expected |= {(model, question): ask(server, model, question, False, question) for question in QUESTIONS}
    assert len({tuple(expected[model, question] for question in QUESTIONS) for model in models}) == len(models)

    def client(server: Server, seed: int, until: int) -> Counter[str]:
        draw, outcomes = random.Random(seed), Counter[str]()
        for _ in range(20 * options.switches):
            if switches(server) >= until:
                return outcomes
            model, question, salt = draw.choice(models), draw.choice(QUESTIONS), str(draw.random())
            reply = ask(server, model, question, draw.random() < 0.5, salt, leaves=draw.random() < 0.1)
            outcomes["left" if reply is None else "right" if reply == expected[model, question] else "wrong"] += 1
        raise RuntimeError("the models fit together; lower --memory")

    # The server is measured after each quarter, in the same state: idle, after one request to each model in turn.
    with serving(options.kerf, None, *FLAGS, *flags) as server, ThreadPoolExecutor(CLIENTS) as pool:
        outcomes, sizes = Counter[str](), []
        for quarter in range(1, 5):
            goal = options.switches * quarter // 4
            running = [pool.submit(client, server, quarter * CLIENTS + index, goal) for index in range(CLIENTS)]
            outcomes += sum((each.result() for each in running), Counter())
            for model in models:
                ask(server, model, QUESTIONS[0], False, f"measuring {quarter}")
            sizes.append(server.status("RssAnon"))
            print(
                f"{switches(server)} switches: {sizes[-1] / 1024:.1f} MiB, {server.status('Threads')} threads, "
                f"{server.descriptors()} descriptors; replies {dict(outcomes)}"
            )
        print(f"the peak was {server.status('VmHWM') / 1024:.0f} MiB")
    assert outcomes["wrong"] == 0 and max(sizes) - sizes[0] < MOST_GROWTH


if __name__ == "__main__":
    main()
