"""Records what transformers renders with published chat templates and our own, in tests/data/chat/prompts.json.

    python tests/tools/make_chat_fixtures.py TEMPLATES_FOLDER SMOLLM2_FOLDER

A prompt holds its template's sentences, so only its size and hash are kept; null if the template raises an exception.
"""

import argparse
import json
from datetime import datetime
from pathlib import Path
from typing import Any
from unittest import mock

from transformers.utils import chat_template_utils

OUTPUT = Path(__file__).resolve().parents[1] / "data" / "chat" / "prompts.json"

Object = dict[str, Any]


def say(role: str, content: Any, **more: Any) -> Object:
    return {"role": role, "content": content, **more}


def think(content: str, reasoning: str, **more: Any) -> Object:
    return say("assistant", content, reasoning_content=reasoning, thinking=reasoning, **more)


def call(name: str, **arguments: Any) -> Object:
    return {"type": "function", "function": {"name": name, "arguments": arguments}}


def tool(name: str, description: str, required: list[str], **properties: Object) -> Object:
    parameters = {"type": "object", "properties": properties, "required": required}
    return {"type": "function", "function": {"name": name, "description": description, "parameters": parameters}}


def text(words: str) -> Object:
    return {"type": "text", "text": words}


MIXED = "Größe <b>&'\"\\ 锯子 🪚 e\u0301 \u2028\x1b\t\r\n{{ x }} {% y %}"
POINT = {"type": "object", "properties": {"x": {"type": "number"}, "y": {"type": "integer"}}, "required": ["x"]}
TOOLS = [
    tool(
        "cut",
        "Cuts a board. " + MIXED,
        ["board"],
        board={"type": "string", "description": "Which one"},
        width={"type": "number", "default": 2.5, "minimum": 1e-07, "maximum": 1e20},
        blade={"type": "string", "enum": ["rip", "crosscut"], "default": "rip"},
        dry={"type": "boolean", "default": False},
        note={"type": "string", "nullable": True, "default": None},
    ),
    tool(
        "trace",
        "Follows a path.",
        ["path", "tags"],
        path={"type": "array", "items": POINT},
        tags={"type": "array", "items": {"type": "string"}, "nullable": True},
        grid={"type": "array", "items": {"type": "array", "items": {"type": "integer"}}},
        anything={"type": "array"},
        frame={"type": "object", "properties": {"origin": POINT, "items": {"type": "object"}, "größe": {}}},
        depth={"type": ["number", "null"]},
        stop={"oneOf": [{"type": "string", "description": "A mark", "default": "end"}, POINT], "default": "end"},
    ),
    tool("rest", "Does nothing.", []),
]
SYSTEM, USER, AGAIN = say("system", " Be brief.\n"), say("user", "Cut the oak."), say("user", "And the ash?")
CUT = call("cut", board="oak\n  <1>", width=1.0, dry=True, note=None)
TRACE = call("trace", path=[{"x": 0.1, "y": -2}], tags=[], frame={"größe": MIXED})
CALLING = [SYSTEM, USER, think("", "The rip blade.", tool_calls=[CUT]), say("tool", '{"ok": true}')]
TURNS = [USER, think("Done.", "\nOak is hard.\n"), AGAIN]

CONVERSATIONS: dict[str, Object] = {
    "one question": {"messages": [USER]},
    "system": {"messages": [SYSTEM, USER]},
    "empty texts": {"messages": [say("system", ""), say("user", "")]},
    "mixed scripts": {"messages": [say("system", MIXED), say("user", f"\u3000 {MIXED}\u00a0\n")]},
    "several turns": {"messages": [SYSTEM, USER, say("assistant", "Done."), AGAIN]},
    "long": {"messages": [USER, say("assistant", "Done.")] * 40 + [AGAIN]},
    "past reasoning": {"messages": TURNS},
    "past reasoning kept": {"messages": TURNS, "preserve_thinking": True},
    "reasoning in the content": {
        "messages": [USER, say("assistant", "<think>\nHm.\n</think>\n\nDone."), AGAIN, say("assistant", "a</think>b")]
    },
    "finished": {"messages": TURNS[:2], "add_generation_prompt": False},
    "thinking on": {"messages": [USER], "enable_thinking": True, "reasoning_effort": "high"},
    "thinking off": {"messages": [USER], "enable_thinking": False, "reasoning_effort": "low"},
    "tools": {"messages": [USER], "tools": TOOLS},
    "tools and system": {"messages": [SYSTEM, USER], "tools": TOOLS},
    "built-in tools": {"messages": [USER], "builtin_tools": ["browser", "python"], "model_identity": "A saw."},
    "call and result": {"messages": CALLING, "tools": TOOLS},
    "two rounds of calls": {
        "messages": [*CALLING, say("assistant", "Next.", tool_calls=[TRACE]), say("tool", MIXED)],
        "tools": TOOLS,
    },
    "after a tool loop": {"messages": [*CALLING, think("Cut.", "It worked."), AGAIN], "tools": TOOLS},
    "parallel calls": {
        "messages": [USER, say("assistant", "", tool_calls=[CUT, call("rest")]), say("tool", "1"), say("tool", "2")],
        "tools": TOOLS,
    },
    "unwrapped call": {"messages": [USER, say("assistant", "", tool_calls=[CUT["function"]]), say("tool", "1")]},
    "text and reasoning with a call": {"messages": [USER, think("Now.", "Hm.", tool_calls=[CUT])]},
    "null content": {"messages": [USER, say("assistant", None, tool_calls=[CUT]), say("tool", "1")]},
    "result as a user": {"messages": [*TURNS[:2], say("user", "<tool_response>1</tool_response>")]},
    "result without a call": {"messages": [USER, say("tool", "1")]},
    "text parts": {"messages": [say("system", [text("Be "), text("brief. ")]), say("user", [text(" a"), text("b")])]},
    "images": {
        "messages": [say("user", [{"type": "image"}, text("and"), {"image_url": {"url": "x"}}, {"type": "video"}])],
        "add_vision_id": True,
    },
    "image in the system message": {"messages": [say("system", [{"type": "image"}]), USER]},
    "unknown part": {"messages": [say("user", [{"type": "smell"}])]},
    "second system message": {"messages": [SYSTEM, USER, SYSTEM, AGAIN]},
    "developer": {"messages": [say("developer", "Be brief."), USER]},
    "no user": {"messages": [SYSTEM]},
    "no messages": {"messages": []},
    "channels in the content": {"messages": [USER, say("assistant", "<|channel|>final<|message|>x"), AGAIN]},
}


def fingerprint(prompt: str) -> str:
    """The size in bytes, and the 64-bit FNV-1a hash."""
    state = 0xCBF29CE484222325
    for byte in prompt.encode():
        state = (state ^ byte) * 0x100000001B3 % 2**64
    return f"{len(prompt.encode())} {state:016x}"


def record(source: str, variables: Object) -> str | None:
    try:
        with mock.patch.object(chat_template_utils, "datetime", mock.Mock(now=lambda: datetime(2031, 3, 4))):
            return fingerprint(chat_template_utils._compile_jinja_template(source).render(variables))
    except Exception:
        return None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("templates", type=Path)
    parser.add_argument("smollm2", type=Path)
    arguments = parser.parse_args()
    files = [*sorted(arguments.templates.glob("*.jinja")), *sorted(OUTPUT.parent.glob("*.jinja"))]
    sources = {file.name: file.read_text() for file in files}
    sources["smollm2"] = json.loads((arguments.smollm2 / "tokenizer_config.json").read_text())["chat_template"]

    lines = []
    for name, given in CONVERSATIONS.items():
        variables = {"tools": None, "add_generation_prompt": True, **given}
        prompts = {template: record(source, variables) for template, source in sources.items()}
        lines.append(f'"{name}": ' + json.dumps({"variables": variables, "prompts": prompts}, ensure_ascii=False))
    OUTPUT.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
