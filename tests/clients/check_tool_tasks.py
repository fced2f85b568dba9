"""Counts the tool tasks that a model gets right through `kerf serve`, freely and under constraints.

    python tests/clients/check_tool_tasks.py build/kerf HuggingFaceTB/SmolLM3-3B transformers.json

The last is what record_tool_tasks.py wrote, on the same day, since the prompt has the date. Further arguments go to
`kerf serve`. Replies are greedy, and without reasoning.
"""

import json
import sys
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from server_process import Server, serving
from tool_tasks import MAX_TOKENS, TASKS, TOOLS, Json, Task

RUNS: dict[str, Json] = {"kerf": {}, "kerf with constraints": {"tool_choice": "required", "parallel_tool_calls": False}}


def post(server: Server, path: str, task: Task, **fields: object) -> Json:
    body = {"messages": task.messages(), "tools": TOOLS, "chat_template_kwargs": {"enable_thinking": False}, **fields}
    with urllib.request.urlopen(server.url + path, json.dumps(body).encode()) as response:
        answer: Json = json.load(response)
    return answer


def calls_for(server: Server, task: Task, fields: Json) -> list[Json]:
    choice = post(server, "/v1/chat/completions", task, temperature=0, max_tokens=MAX_TOKENS, **fields)["choices"][0]
    functions = [call["function"] for call in choice["message"].get("tool_calls", [])]
    try:
        return [{"name": function["name"], "arguments": json.loads(function["arguments"])} for function in functions]
    except json.JSONDecodeError:
        return []


def report(title: str, made: list[list[Json]], reference: list[list[Json]]) -> None:
    wrong = [(task, calls) for task, calls in zip(TASKS, made, strict=True) if not task.is_solved_by(calls)]
    same = sum(ours == theirs for ours, theirs in zip(made, reference, strict=True))
    print(f"{title}: {len(TASKS) - len(wrong)} of {len(TASKS)} right; {same} have the calls of transformers")
    for task, calls in wrong:
        print(f"  {task.question}  {json.dumps(calls, ensure_ascii=False)}", flush=True)


def main() -> None:
    kerf, model, recorded, *flags = sys.argv[1:]
    records = json.loads(Path(recorded).read_text())
    reference = [record["calls"] for record in records]
    report("transformers", reference, reference)
    flags = ["--ctx", "1024", "--parallel", str(len(TASKS)), "--cache-tokens", "8192", *flags]
    with serving(kerf, model, *flags) as server, ThreadPoolExecutor(len(TASKS)) as pool:
        for task, record in zip(TASKS, records, strict=True):
            assert post(server, "/tokenize", task)["tokens"] == record["prompt"], task
        for title, fields in RUNS.items():
            replies = [pool.submit(calls_for, server, task, fields) for task in TASKS]
            report(title, [reply.result() for reply in replies], reference)


if __name__ == "__main__":
    main()
