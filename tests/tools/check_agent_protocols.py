"""Checks the Responses API and the Messages API of `kerf serve` with the official `openai` and `anthropic` clients.

    python tests/tools/check_agent_protocols.py build/kerf "$(build/kerf pull HuggingFaceTB/SmolLM2-135M-Instruct)"

Every body and event must also pass the client's own types. Tool calls run on a model whose replies are scripted.
Needs anthropic, openai, torch and transformers.
"""

import json
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import anthropic
import openai
import pydantic
from server_process import Server, serving
from weather_model import write_scripted_model

RECORDED = json.loads((Path(__file__).resolve().parents[1] / "data" / "real_model.json").read_text())
QUESTION: list[Any] = [{"role": "user", "content": RECORDED["prompt"]}]
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}, "days": {"type": "integer"}}}
GREEDY = {"temperature": 0}


def openai_client(server: Server, key: str = "secret") -> openai.OpenAI:
    return openai.OpenAI(base_url=f"http://127.0.0.1:{server.port}/v1", api_key=key, max_retries=0)


def anthropic_client(server: Server, key: str = "secret") -> anthropic.Anthropic:
    return anthropic.Anthropic(base_url=f"http://127.0.0.1:{server.port}", api_key=key, max_retries=0)


def validate(kind: Any, *values: Any) -> None:
    """The clients build their objects without checking them."""
    adapter = pydantic.TypeAdapter(kind)
    for value in values:
        adapter.validate_python(value.to_dict())


def respond(server: Server, streamed: bool, **fields: Any) -> Any:
    responses = openai_client(server).responses
    fields |= {"model": "any", "extra_body": GREEDY}
    if not streamed:
        response = responses.create(**fields)
        validate(openai.types.responses.Response, response)
        return response
    validate(openai.types.responses.ResponseStreamEvent, *responses.create(stream=True, **fields))
    with responses.stream(**fields) as stream:
        return list(stream)[-1].response


def send_message(server: Server, streamed: bool, **fields: Any) -> Any:
    messages = anthropic_client(server).messages
    fields |= {"model": "any", "extra_body": GREEDY}
    if not streamed:
        message = messages.create(**fields)
        validate(anthropic.types.Message, message)
        return message
    validate(anthropic.types.RawMessageStreamEvent, *messages.create(stream=True, **fields))
    with messages.stream(**fields) as stream:
        return stream.get_final_message()


def check_replies(server: Server, streamed: bool) -> None:
    response = respond(server, streamed, input=RECORDED["prompt"], max_output_tokens=RECORDED["reply_tokens"])
    assert (response.output_text, response.status) == (RECORDED["reply"], "incomplete"), response

    message = send_message(server, streamed, messages=QUESTION, max_tokens=RECORDED["reply_tokens"])
    assert (message.content[0].text, message.stop_reason) == (RECORDED["reply"], "max_tokens"), message
    prompt = anthropic_client(server).messages.count_tokens(model="any", messages=QUESTION).input_tokens
    assert prompt == response.usage.input_tokens
    assert (message.usage.cache_read_input_tokens, message.usage.input_tokens) == (prompt - 1, 1), message


def check_responses_round_trip(server: Server, streamed: bool) -> None:
    tools = [{"type": "function", "name": "weather", "parameters": SCHEMA, "strict": False}, {"type": "web_search"}]
    first = respond(server, streamed, input=QUESTION, tools=tools)
    reasoning, call = first.output
    assert reasoning.content[0].text == "I need the weather.", first
    assert (call.name, json.loads(call.arguments)) == ("weather", {"city": "Paris", "days": 3}), first
    result = {"type": "function_call_output", "call_id": call.call_id, "output": "21 C"}
    second = respond(server, streamed, input=[*QUESTION, *first.output, result], tools=tools)
    assert (second.output_text, second.status) == ("It is warm.", "completed"), second
    assert second.usage.input_tokens_details.cached_tokens > 0, second


def check_messages_round_trip(server: Server, streamed: bool) -> None:
    fields: dict[str, Any] = {"tools": [{"name": "weather", "input_schema": SCHEMA}], "thinking": {"type": "adaptive"}}
    first = send_message(server, streamed, messages=QUESTION, max_tokens=100, **fields)
    thinking, call = first.content
    assert (thinking.thinking, first.stop_reason) == ("I need the weather.", "tool_use"), first
    assert (call.name, call.input) == ("weather", {"city": "Paris", "days": 3}), first
    result = {"type": "tool_result", "tool_use_id": call.id, "content": "21 C"}
    history = [*QUESTION, {"role": "assistant", "content": first.content}, {"role": "user", "content": [result]}]
    second = send_message(server, streamed, messages=history, max_tokens=100, **fields)
    assert (second.content[0].text, second.stop_reason) == ("It is warm.", "end_turn"), second
    assert second.usage.cache_read_input_tokens > 0, second

    cut_off = send_message(server, streamed, messages=QUESTION, max_tokens=7, **fields)
    assert (list(cut_off.content[-1].input), cut_off.stop_reason) == (["unparsed"], "max_tokens"), cut_off


def check_errors(server: Server) -> None:
    def refused(kind: type[openai.APIError | anthropic.APIError], words: str, request: Callable[[], object]) -> None:
        try:
            request()
        except kind as error:
            assert words in str(error.body), error
        else:
            raise AssertionError(f"no {words}")

    too_long = [{"role": "user", "content": "word " * 600}]
    stranger = anthropic_client(server, "wrong").messages
    refused(
        anthropic.AuthenticationError,
        "authentication_error",
        lambda: stranger.count_tokens(model="any", messages=QUESTION),
    )
    refused(
        anthropic.BadRequestError,
        "prompt is too long",
        lambda: send_message(server, True, messages=too_long, max_tokens=1),
    )
    refused(openai.BadRequestError, "context_length_exceeded", lambda: respond(server, True, input=too_long))


def main() -> None:
    kerf, folder = sys.argv[1:]
    print("openai", openai.__version__, "and anthropic", anthropic.__version__)
    with serving(kerf, folder, "--precise", "--ctx", "512", "--api-key", "secret") as server:
        for streamed in False, True:
            check_replies(server, streamed)
        print("replies: whole and streamed, the greedy text is that of transformers")
        check_errors(server)
        print("errors: each raises its exception")
    with tempfile.TemporaryDirectory() as scripted:
        write_scripted_model(Path(scripted))
        with serving(kerf, scripted) as server:
            for streamed in False, True:
                check_responses_round_trip(server, streamed)
                check_messages_round_trip(server, streamed)
        print("tools: a round trip by each protocol, whole and streamed")


if __name__ == "__main__":
    main()
