"""Checks `kerf serve` with the official `openai` client, and its log-probabilities against transformers.

    python tests/tools/check_openai_client.py build/kerf "$(build/kerf pull HuggingFaceTB/SmolLM2-135M-Instruct)"

That model's template takes no tools, so the tool-call round trip runs on a model whose replies are scripted.
Needs openai, torch and transformers.
"""

import json
import sys
import tempfile
from pathlib import Path
from typing import Any

import openai
import torch
import transformers
from server_process import Server, serving
from weather_model import write_scripted_model

RECORDED = json.loads((Path(__file__).resolve().parents[1] / "data" / "real_model.json").read_text())
QUESTION: list[Any] = [{"role": "user", "content": RECORDED["prompt"]}]
GREEDY: dict[str, Any] = {"model": "smol", "temperature": 0, "max_completion_tokens": RECORDED["reply_tokens"]}

TOOLS: list[Any] = [
    {
        "type": "function",
        "function": {
            "name": "weather",
            "parameters": {"type": "object", "properties": {"city": {"type": "string"}, "days": {"type": "integer"}}},
        },
    }
]


def client_of(server: Server, key: str = "secret") -> openai.OpenAI:
    return openai.OpenAI(base_url=f"http://127.0.0.1:{server.port}/v1", api_key=key, max_retries=0)


def check_replies(client: openai.OpenAI) -> None:
    assert [model.id for model in client.models.list()] == ["smol"]
    whole = client.chat.completions.create(messages=QUESTION, **GREEDY)
    openai.types.chat.ChatCompletion.model_validate(whole.to_dict())
    assert (whole.choices[0].message.content, whole.choices[0].finish_reason) == (RECORDED["reply"], "length"), whole

    usage: Any = {"include_usage": True}
    chunks = list(client.chat.completions.create(messages=QUESTION, stream=True, stream_options=usage, **GREEDY))
    for chunk in chunks:
        openai.types.chat.ChatCompletionChunk.model_validate(chunk.to_dict())
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks[:-1]) == RECORDED["reply"]
    assert chunks[-1].usage.prompt_tokens_details.cached_tokens == whole.usage.prompt_tokens - 1, chunks[-1]

    counted = client.completions.create(model="smol", prompt="1, 2, 3, 4,", temperature=0, stop=" 7", logprobs=1)
    openai.types.Completion.model_validate(counted.to_dict())
    assert (counted.choices[0].text, counted.choices[0].finish_reason) == (" 5, 6,", "stop"), counted
    print("replies: whole and streamed, the greedy text is that of transformers")


def check_logprobs(client: openai.OpenAI, folder: str) -> None:
    reply = client.chat.completions.create(messages=QUESTION, logprobs=True, top_logprobs=5, **GREEDY)
    got = torch.tensor([[top.logprob for top in token.top_logprobs] for token in reply.choices[0].logprobs.content])

    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    prompt = tokenizer.apply_chat_template(QUESTION, add_generation_prompt=True, return_dict=True).input_ids
    with torch.inference_mode():
        logits = model(torch.tensor([prompt + tokenizer.encode(RECORDED["reply"], add_special_tokens=False)])).logits
    error = (logits[0, len(prompt) - 1 : -1].log_softmax(-1).topk(5).values - got).abs().max().item()
    assert error < 1e-3, error  # f32 on both sides
    print(f"logprobs: the top five of {len(got)} tokens are within {error:.1e} of transformers'")


def check_errors(server: Server) -> None:
    too_long = [{"role": "user", "content": "word " * 600}]
    refusals: list[tuple[str, dict[str, Any], type[openai.APIStatusError], str]] = [
        ("wrong", {}, openai.AuthenticationError, "invalid_api_key"),
        ("secret", {"model": "other"}, openai.NotFoundError, "model_not_found"),
        ("secret", {"logit_bias": {"1": 5}}, openai.BadRequestError, "unsupported_parameter"),
        ("secret", {"messages": too_long, "stream": True}, openai.BadRequestError, "context_length_exceeded"),
    ]
    for key, fields, kind, code in refusals:
        try:
            client_of(server, key).chat.completions.create(**({"messages": QUESTION} | GREEDY | fields))
        except kind as error:
            assert error.code == code, error
        else:
            raise AssertionError(f"{fields} was not refused")
    print("errors: each raises its exception, with its code")


def check_tool_round_trip(client: openai.OpenAI, streamed: bool) -> None:
    def ask(messages: list[Any]) -> Any:
        fields: dict[str, Any] = {"model": "any", "messages": messages, "tools": TOOLS, "temperature": 0}
        if not streamed:
            return client.chat.completions.create(**fields).choices[0]
        with client.chat.completions.stream(**fields) as stream:
            return stream.get_final_completion().choices[0]

    messages: list[Any] = [{"role": "user", "content": "How warm will it be?"}]
    first = ask(messages)
    assert (first.finish_reason, first.message.reasoning_content) == ("tool_calls", "I need the weather."), first
    [call] = first.message.tool_calls
    assert (call.function.name, json.loads(call.function.arguments)) == ("weather", {"city": "Paris", "days": 3})
    second = ask([*messages, first.message, {"role": "tool", "tool_call_id": call.id, "content": "21 C"}])
    assert (second.finish_reason, second.message.content) == ("stop", "It is warm."), second
    print(f"tools: a round trip, {'streamed' if streamed else 'whole'}")


def main() -> None:
    kerf, folder = sys.argv[1:]
    print("openai", openai.__version__)
    flags = ["--precise", "--ctx", "512", "--api-key", "secret", "--served-model-name", "smol"]
    with serving(kerf, folder, *flags) as server:
        check_replies(client_of(server))
        check_logprobs(client_of(server), folder)
        check_errors(server)
    with tempfile.TemporaryDirectory() as scripted:
        write_scripted_model(Path(scripted))
        with serving(kerf, scripted) as server:
            for streamed in False, True:
                check_tool_round_trip(client_of(server), streamed)


if __name__ == "__main__":
    main()
