"""Checks with `jsonschema` that constrained replies are valid, from random weights at temperature 1.

    pip install -r tests/clients/requirements.txt
    python tests/clients/check_constraints.py build/kerf [ROUNDS]

Each schema is asked for as an answer and as a strict tool's arguments, in every reply format. The protocols take turns.
"""

import itertools
import json
import random
import struct
import sys
import tempfile
import urllib.error
import urllib.request
from array import array
from collections import Counter
from pathlib import Path
from typing import Any

import jsonschema
from scripted_model import write_tokenizer, write_weights
from server_process import Server, serving

Json = dict[str, Any]

DATA = Path(__file__).resolve().parents[1] / "data"
MESSAGES = "{% for m in messages %}{{ m.content }}{% endfor %}{{ tools | tojson if tools }}"
QWEN_TAGS = ["<|im_start|>", "<|im_end|>", "<think>", "</think>", "<tool_call>", "</tool_call>"]

# A template and the tags of its tokenizer.
FORMATS = {
    "Qwen, XML": ((DATA / "chat" / "qwen.jinja").read_text(), QWEN_TAGS),
    "Qwen, JSON": ("{# <tool_call> #}" + MESSAGES, QWEN_TAGS[:4]),
    "Harmony": (
        (DATA / "chat" / "gpt_oss.jinja").read_text(),
        [f"<|{name}|>" for name in ("start", "end", "channel", "message", "constrain", "call", "return")],
    ),
    "Gemma": (
        (DATA / "gemma" / "chat_template.jinja").read_text(),
        ["<|turn>", "<turn|>", "<|channel>", "<channel|>", "<|tool_call>", "<tool_call|>", '<|"|>'],
    ),
    "Llama": ('{# ipython "parameters": #}' + MESSAGES, ["<|eot_id|>", "<|python_tag|>"]),
}

# Beside the 256 bytes: tokens that straddle the syntax, and those that would break it.
PIECES = [
    *('{"', '":', '": "', '",', '", "', '"}', '"]', "},", "],", "[{", "}}", '""', ' "', ",\n", "\n\n", "\n  ", "\t\t"),
    *("\\n", '\\"', "\\\\", "\\u", "\\ud83d", "00", "99", "-0", ".5", "e+", "true", "null", "None", "é", "锯", "🪚"),
    *("</", ">\n", "<p", "</parameter>", "\n</parameter>\n", "<parameter=", "</function>", "<function=", "`", "```"),
]
CLOSERS = {'"', "]", "}", "</parameter>", "\n</parameter>\n", "</function>", '<|"|>'}  # favoured, so that replies end


def record(required: list[str] | None = None, **properties: Any) -> Json:
    return {"type": "object", "properties": properties, "required": list(properties) if required is None else required}


def variant(kind: str, **properties: Any) -> Json:
    return record(kind={"const": kind}, **properties) | {"additionalProperties": False}


NODE = {"$ref": "#/$defs/node"}
SCHEMAS = {
    "enums": record(
        unit={"enum": ["°C", 'a "b"', "", " x", "1", "null"]},
        mixed={"enum": ["a", 1.5, None, True, [1, "b"], {"k": "v"}]},
        typed={"type": "string", "enum": ["long", "x", 3], "minLength": 2},
    ),
    "numbers": record(
        count={"type": "integer", "minimum": -12, "exclusiveMaximum": 1000},
        share={"type": "number", "exclusiveMinimum": 0, "exclusiveMaximum": 1},
        cold={"type": "number", "minimum": -273.15, "maximum": -0.5},
        step={"type": "integer", "multipleOf": 15, "minimum": 1},
        half={"type": "number", "multipleOf": 0.5, "minimum": -3, "maximum": 70},
        free={"type": "number"},
    ),
    "lengths": record(
        short={"type": "string", "minLength": 2, "maxLength": 5},
        long={"type": "string", "maxLength": 130},
        filled={"type": "string", "minLength": 1},
        free={"type": "string"},
    ),
    "patterns": record(
        code={"type": "string", "pattern": "^[A-Z]{2}-\\d{1,3}(é|\\.x)?$"},
        word={"type": "string", "pattern": "^\\S+$", "minLength": 3, "maxLength": 6},
        somewhere={"type": "string", "pattern": '["\\\\]'},
        day={"type": "string", "format": "date"},
        id={"type": "string", "format": "uuid"},
        host={"type": "string", "format": "ipv6"},
    ),
    "arrays": record(
        few={"type": "array", "items": {"type": "boolean"}, "minItems": 2, "maxItems": 3},
        pair={"type": "array", "prefixItems": [{"type": "string"}, {"type": "null"}], "items": False, "minItems": 1},
    ),
    "references": record(tree=NODE)
    | {"$defs": {"node": record(["n"], n={"enum": [1, 2]}, below={"type": "array", "items": NODE, "maxItems": 1})}},
    "choices": record(
        maybe={"anyOf": [{"type": "string", "maxLength": 3}, {"type": "null"}]},
        either={"anyOf": [{"type": "integer", "minimum": 5, "maximum": 7}, {"type": "string"}]},
        some={"type": ["string", "array"], "items": {"const": 0}, "maxItems": 2},
        shape={"oneOf": [variant("dot"), variant("line", length={"enum": [1, 2]})]},
        both={"allOf": [{"type": "integer", "minimum": 3}, {"maximum": 4}]},
    ),
    "keys": record(
        ["größe"], **{"größe": {"const": 1}, "名 前": {"type": "boolean"}, 'a"b:': {"type": "null"}, "z": {}}
    )
    | {"additionalProperties": False, "minProperties": 2},
    "maps": record(["a"], a={"const": "a"}, inner={"type": "object", "propertyNames": {"pattern": "^[xy]$"}})
    | {"additionalProperties": {"type": "boolean"}, "maxProperties": 3},
    "any object": {"type": "object"},
}


def write_random_model(folder: Path, template: str, tags: list[str]) -> dict[str, int]:
    """Returns the logit bias."""
    ids = write_tokenizer(folder, PIECES, tags)
    write_weights(folder, {}, 256 + len(ids))
    weights = folder / "model.safetensors"
    data = weights.read_bytes()
    start = 8 + struct.unpack_from("<Q", data)[0]
    source = random.Random(1)
    weights.write_bytes(data[:start] + array("f", (source.gauss(0, 0.3) for _ in data[start::4])).tobytes())
    (folder / "chat_template.jinja").write_text(template)
    return {str(ids[token] if token in ids else ord(token)): 2 for token in CLOSERS if token in ids or len(token) == 1}


def post(server: Server, path: str, body: Json) -> Any:
    headers = {"Content-Type": "application/json"}
    request = urllib.request.Request(f"{server.url}/v1/{path}", json.dumps(body).encode(), headers)
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as response:
            return json.load(response)
    except urllib.error.HTTPError as error:
        raise AssertionError(error.read().decode()) from None


# Each of these gives the JSON texts that a reply holds, or None if it did not end by itself.
def chat(server: Server, common: Json, schema: Json, as_tool: bool) -> list[str] | None:
    body = common | {"messages": [{"role": "user", "content": "?"}], "max_tokens": 900, "thinking_token_budget": 6}
    if as_tool:
        tool = {"type": "function", "function": {"name": "f", "parameters": schema, "strict": True}}
        body |= {"tools": [tool], "tool_choice": "required"}
    else:
        body["response_format"] = {"type": "json_schema", "json_schema": {"name": "f", "schema": schema}}
    [choice] = post(server, "chat/completions", body)["choices"]
    if choice["finish_reason"] == "length":
        return None
    message = choice["message"]
    return [call["function"]["arguments"] for call in message["tool_calls"]] if as_tool else [message["content"]]


def responses(server: Server, common: Json, schema: Json, as_tool: bool) -> list[str] | None:
    body = common | {"input": "?", "max_output_tokens": 900, "thinking_token_budget": 6}
    if as_tool:
        tool = {"type": "function", "name": "f"}
        body |= {"tools": [tool | {"parameters": schema, "strict": True}], "tool_choice": tool}
    else:
        body["text"] = {"format": {"type": "json_schema", "name": "f", "schema": schema}}
    response = post(server, "responses", body)
    if response["status"] != "completed":
        return None
    [item] = (item for item in response["output"] if item["type"] != "reasoning")
    return [item["arguments"] if as_tool else item["content"][0]["text"]]


def messages(server: Server, common: Json, schema: Json, as_tool: bool) -> list[str] | None:
    body = common | {"messages": [{"role": "user", "content": "?"}], "max_tokens": 900}
    body["thinking"] = {"type": "enabled", "budget_tokens": 6}
    if as_tool:
        choice = {"type": "any", "disable_parallel_tool_use": True}
        body |= {"tools": [{"name": "f", "input_schema": schema, "strict": True}], "tool_choice": choice}
    else:
        body["output_config"] = {"format": {"type": "json_schema", "schema": schema}}
    message = post(server, "messages", body)
    if message["stop_reason"] == "max_tokens":
        return None
    [block] = (block for block in message["content"] if block["type"] != "thinking")
    return [json.dumps(block["input"]) if as_tool else block["text"]]


def check_format(kerf: str, name: str, rounds: int, ended: Counter[str]) -> None:
    cases = itertools.product(range(rounds), SCHEMAS, (False, True))
    with tempfile.TemporaryDirectory() as folder:
        bias = write_random_model(Path(folder), *FORMATS[name])
        with serving(kerf, folder, "--devices", "cpu", "-t", "1", "--ctx", "4096") as server:
            for seed, ((_, title, as_tool), ask) in enumerate(zip(cases, itertools.cycle([chat, responses, messages]))):
                common = {"temperature": 1, "top_k": 0, "top_p": 1, "seed": seed, "logit_bias": bias}
                validator = jsonschema.Draft202012Validator(SCHEMAS[title], format_checker=jsonschema.FormatChecker())
                written = None
                try:
                    if (written := ask(server, common, SCHEMAS[title], as_tool)) is not None:
                        assert written
                        for text in written:
                            validator.validate(json.loads(text))
                        ended.update([name, title])
                except Exception as error:
                    raise AssertionError(f"{name}, {title}, {ask.__name__}, seed {seed}: {written!r}") from error


def main() -> None:
    kerf, rounds = sys.argv[1], int(sys.argv[2]) if sys.argv[2:] else 6
    ended: Counter[str] = Counter()
    for name in FORMATS:
        check_format(kerf, name, rounds, ended)
    # A reply that is cut off proves nothing, so most of each kind must end.
    asked = 2 * rounds * len(FORMATS) * len(SCHEMAS)
    for kinds in FORMATS, SCHEMAS:
        assert all(ended[kind] > asked / len(kinds) / 2 for kind in kinds), ended
    print(f"{sum(ended[name] for name in FORMATS)} of {asked} replies ended by themselves, and all of those are valid")


if __name__ == "__main__":
    main()
