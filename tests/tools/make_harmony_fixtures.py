"""Records what openai-harmony writes after the system turn, in tests/data/chat/harmony.json.

    python tests/tools/make_harmony_fixtures.py

The library downloads its vocabulary, or reads o200k_base.tiktoken from the folder that TIKTOKEN_ENCODINGS_BASE names.
"""

import json
from pathlib import Path
from typing import Any

import openai_harmony as harmony
from make_chat_fixtures import TOOLS

OUTPUT = Path(__file__).resolve().parents[1] / "data" / "chat" / "harmony.json"

Object = dict[str, Any]

EDIT = {"type": "object", "properties": {"old": {"type": "string", "description": "Found once"}}, "required": ["old"]}
ODD_PROPERTIES = {
    "edits": {"type": "array", "items": EDIT, "title": "Edits", "examples": ["a", 1]},
    "where": EDIT | {"description": "A place"},
    "level": {"type": "integer", "enum": [1], "default": 1},
    "mode": {"type": ["string", "null"], "enum": [None], "default": None},
    "either": {"description": "One", "oneOf": [{"type": "integer", "description": "Two"}, {"description": "Three"}]},
    "many": {"type": "array", "items": {"oneOf": [{"type": "string", "nullable": True}, {"type": "boolean"}]}},
}
ODD_TOOLS = [
    {
        "function": {
            "name": "edit",
            "description": "A\n\nB\n",
            "parameters": {"type": "object", "properties": ODD_PROPERTIES},
        }
    },
    {"function": {"name": "wait"}},
]


def calling(content: str, *names: str) -> Object:
    calls = [{"function": {"name": name, "arguments": {"text": 'a "锯"\n', "n": [1, 2.5]}}} for name in names]
    return {"role": "assistant", "content": content, "reasoning_content": "Hm.", "tool_calls": calls}


SYSTEM, USER = {"role": "system", "content": "Be brief."}, {"role": "user", "content": "Cut it."}
ANSWER = {"role": "assistant", "content": "Done.", "reasoning_content": "So."}
RESULT = {"role": "tool", "content": 'def f():\n    return "<a>"'}
REQUESTS: dict[str, Object] = {
    "one question": {"messages": [USER]},
    "instructions and turns": {"messages": [SYSTEM, USER, ANSWER, USER]},
    "tools": {"messages": [SYSTEM, USER], "tools": TOOLS},
    "odd tools": {"messages": [USER], "tools": ODD_TOOLS},
    "a tool loop": {"messages": [USER, calling("Now.", "edit", "wait"), RESULT, RESULT, calling("", "edit"), RESULT]},
    "after a tool loop": {"messages": [USER, calling("Now.", "edit"), RESULT, ANSWER, USER]},
}


def said(role: harmony.Role, content: Any, channel: str) -> harmony.Message:
    return harmony.Message.from_role_and_content(role, content).with_channel(channel)


def developer_messages(request: Object) -> list[harmony.Message]:
    content = harmony.DeveloperContent.new()
    if request["messages"][0] == SYSTEM:
        content = content.with_instructions(SYSTEM["content"])
    if functions := [tool["function"] for tool in request.get("tools", [])]:
        described = [
            harmony.ToolDescription.new(f["name"], f.get("description", ""), f.get("parameters")) for f in functions
        ]
        content = content.with_function_tools(described)
    needed = content.instructions or content.tools
    return [harmony.Message.from_role_and_content(harmony.Role.DEVELOPER, content)] if needed else []


def assistant_messages(message: Object) -> list[harmony.Message]:
    """Each call is followed by RESULT."""
    role, calls = harmony.Role.ASSISTANT, message.get("tool_calls", [])
    parts = [said(role, message["reasoning_content"], "analysis")]
    if message["content"]:
        parts.append(said(role, message["content"], "commentary" if calls else "final"))
    for function in (call["function"] for call in calls):
        name, arguments = f"functions.{function['name']}", function["arguments"]
        call = said(role, json.dumps(arguments, ensure_ascii=False, separators=(",", ":")), "commentary")
        result = harmony.Message.from_author_and_content(harmony.Author.new(harmony.Role.TOOL, name), RESULT["content"])
        parts.append(call.with_recipient(name).with_content_type("<|constrain|>json"))
        parts.append(result.with_channel("commentary").with_recipient("assistant"))
    return parts


def main() -> None:
    encoding = harmony.load_harmony_encoding(harmony.HarmonyEncodingName.HARMONY_GPT_OSS)
    lines = []
    for title, request in REQUESTS.items():
        messages = developer_messages(request)
        for message in request["messages"]:
            if message["role"] == "user":
                messages.append(harmony.Message.from_role_and_content(harmony.Role.USER, message["content"]))
            elif message["role"] == "assistant":
                messages += assistant_messages(message)
        conversation = harmony.Conversation.from_messages(messages)
        prompt = encoding.decode(encoding.render_conversation_for_completion(conversation, harmony.Role.ASSISTANT))
        lines.append(f'"{title}": ' + json.dumps({"request": request, "prompt": prompt}, ensure_ascii=False))
    OUTPUT.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
