"""Checks `kerf serve` with the official `openai` and `anthropic` SDKs, on a model whose replies are scripted.

    pip install -r tests/clients/requirements.txt
    python tests/clients/check_sdks.py build/kerf

Every body and event must also pass the SDK's own types.
"""

import json
import sys
from collections.abc import Callable
from typing import Any

import anthropic
import openai
import pydantic
from scripted_model import REASONING, RESULT, call, serving_script
from server_process import Server

KEY, MODEL, CONTEXT = "secret", "local", 2048
QUESTION: list[Any] = [{"role": "user", "content": "How warm will it be?"}]
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}, "days": {"type": "integer"}}}
THOUGHT, ARGUMENTS, ANSWER = "I need a tool.", {"city": "Paris", "days": 3}, '{"celsius": 21}'


def openai_client(server: Server, key: str = KEY) -> openai.OpenAI:
    return openai.OpenAI(base_url=f"{server.url}/v1", api_key=key, max_retries=0)


def anthropic_client(server: Server, key: str = KEY) -> anthropic.Anthropic:
    return anthropic.Anthropic(base_url=server.url, api_key=key, max_retries=0)


def validate(kind: Any, *values: Any) -> None:
    """The SDKs build their objects without checking them."""
    adapter = pydantic.TypeAdapter(kind)
    for value in values:
        adapter.validate_python(value.to_dict())


def complete_chat(server: Server, streamed: bool, **fields: Any) -> Any:
    completions = openai_client(server).chat.completions
    fields = {"model": MODEL} | fields
    if not streamed:
        completion = completions.create(**fields)
        validate(openai.types.chat.ChatCompletion, completion)
        return completion
    fields["stream_options"] = {"include_usage": True}
    validate(openai.types.chat.ChatCompletionChunk, *completions.create(stream=True, **fields))
    with completions.stream(**fields) as stream:
        return stream.get_final_completion()


def respond(server: Server, streamed: bool, **fields: Any) -> Any:
    responses = openai_client(server).responses
    if not streamed:
        response = responses.create(model=MODEL, **fields)
        validate(openai.types.responses.Response, response)
        return response
    validate(openai.types.responses.ResponseStreamEvent, *responses.create(model=MODEL, stream=True, **fields))
    with responses.stream(model=MODEL, **fields) as stream:
        return list(stream)[-1].response


def send_message(server: Server, streamed: bool, **fields: Any) -> Any:
    messages = anthropic_client(server).messages
    if not streamed:
        message = messages.create(model=MODEL, **fields)
        validate(anthropic.types.Message, message)
        return message
    validate(anthropic.types.RawMessageStreamEvent, *messages.create(model=MODEL, stream=True, **fields))
    with messages.stream(model=MODEL, **fields) as stream:
        return stream.get_final_message()


def check_chat_completions(server: Server, streamed: bool) -> None:
    tools = [{"type": "function", "function": {"name": "weather", "parameters": SCHEMA}}]
    first = complete_chat(server, streamed, messages=QUESTION, tools=tools)
    message = first.choices[0].message
    [made] = message.tool_calls
    assert (first.choices[0].finish_reason, message.reasoning_content) == ("tool_calls", THOUGHT), first
    assert (made.function.name, json.loads(made.function.arguments)) == ("weather", ARGUMENTS), first
    history = [*QUESTION, message, {"role": "tool", "tool_call_id": made.id, "content": RESULT}]
    second = complete_chat(server, streamed, messages=history, tools=tools, logprobs=True, top_logprobs=2)
    assert (second.choices[0].finish_reason, second.choices[0].message.content) == ("stop", ANSWER), second
    assert "".join(token.token for token in second.choices[0].logprobs.content) == ANSWER, second
    assert second.usage.prompt_tokens_details.cached_tokens >= first.usage.prompt_tokens - 1, second


def check_responses(server: Server, streamed: bool) -> None:
    tools = [{"type": "function", "name": "weather", "parameters": SCHEMA, "strict": False}, {"type": "web_search"}]
    first = respond(server, streamed, input=QUESTION, tools=tools)
    reasoning, made = first.output
    assert reasoning.content[0].text == THOUGHT, first
    assert (made.name, json.loads(made.arguments)) == ("weather", ARGUMENTS), first
    result = {"type": "function_call_output", "call_id": made.call_id, "output": RESULT}
    second = respond(server, streamed, input=[*QUESTION, *first.output, result], tools=tools)
    assert (second.output_text, second.status) == (ANSWER, "completed"), second
    assert second.usage.input_tokens_details.cached_tokens >= first.usage.input_tokens - 1, second

    assert respond(server, streamed, input=QUESTION, max_output_tokens=2).status == "incomplete"


def check_messages(server: Server, streamed: bool) -> None:
    fields: dict[str, Any] = {"tools": [{"name": "weather", "input_schema": SCHEMA}], "thinking": {"type": "adaptive"}}
    first = send_message(server, streamed, messages=QUESTION, max_tokens=100, **fields)
    thinking, made = first.content
    assert (thinking.thinking, first.stop_reason) == (THOUGHT, "tool_use"), first
    assert (made.name, made.input) == ("weather", ARGUMENTS), first
    prompt = anthropic_client(server).messages.count_tokens(model=MODEL, messages=QUESTION, **fields).input_tokens
    assert prompt == first.usage.input_tokens + first.usage.cache_read_input_tokens, first
    result = {"type": "tool_result", "tool_use_id": made.id, "content": RESULT}
    history = [*QUESTION, {"role": "assistant", "content": first.content}, {"role": "user", "content": [result]}]
    second = send_message(server, streamed, messages=history, max_tokens=100, **fields)
    assert (second.content[0].text, second.stop_reason) == (ANSWER, "end_turn"), second
    assert second.usage.cache_read_input_tokens >= prompt - 1, second

    cut_off = send_message(server, streamed, messages=QUESTION, max_tokens=len(REASONING) + 1, **fields)
    assert (list(cut_off.content[-1].input), cut_off.stop_reason) == (["unparsed"], "max_tokens"), cut_off


def check_text_completions(server: Server) -> None:
    client = openai_client(server)
    assert [model.id for model in client.models.list()] == [MODEL]
    completion = client.completions.create(model=MODEL, prompt=["<cue:answer>"] * 2, stop="21", logprobs=1)
    validate(openai.types.Completion, completion)
    assert [(choice.text, choice.finish_reason) for choice in completion.choices] == [('{"celsius": ', "stop")] * 2


def check_errors(server: Server) -> None:
    def refused(kind: type[openai.APIError | anthropic.APIError], words: str, request: Callable[[], object]) -> None:
        try:
            request()
        except kind as error:
            assert words in str(error.body), error
        else:
            raise AssertionError(f"no {words}")

    def chat(**fields: Any) -> Callable[[], object]:
        return lambda: complete_chat(server, True, **({"messages": QUESTION} | fields))

    too_long = [{"role": "user", "content": "a" * CONTEXT}]
    refused(openai.AuthenticationError, "invalid_api_key", openai_client(server, "wrong").models.list)
    refused(openai.NotFoundError, "model_not_found", chat(model="other"))
    refused(openai.BadRequestError, "unsupported_parameter", chat(modalities=["audio"]))
    refused(openai.BadRequestError, "context_length_exceeded", chat(messages=too_long))
    refused(openai.BadRequestError, "context_length_exceeded", lambda: respond(server, True, input=too_long))
    refused(
        anthropic.AuthenticationError,
        "authentication_error",
        lambda: anthropic_client(server, "wrong").messages.count_tokens(model=MODEL, messages=QUESTION),
    )
    refused(
        anthropic.BadRequestError,
        "prompt is too long",
        lambda: send_message(server, True, messages=too_long, max_tokens=1),
    )


def main() -> None:
    [kerf] = sys.argv[1:]
    flags = "--ctx", str(CONTEXT), "--api-key", KEY, "--served-model-name", MODEL
    with serving_script(kerf, REASONING + call("weather", **ARGUMENTS), [ANSWER[:9], ANSWER[9:]], *flags) as server:
        for check in check_chat_completions, check_responses, check_messages:
            for streamed in False, True:
                check(server, streamed)
        check_text_completions(server)
        check_errors(server)
    print(f"openai {openai.__version__} and anthropic {anthropic.__version__}: all checks passed")


if __name__ == "__main__":
    main()
