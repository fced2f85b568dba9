"""A tool round trip through one SDK or agent framework, as its own docs would write it. check_clients.py runs it.

    python frameworks.py NAME

It prints the model's last answer. The server and its key come from OpenAI's and Anthropic's usual variables.
"""

import json
import os
import sys
from typing import Any

import pydantic

MODEL = "local"
INSTRUCTIONS = "Use the tool, then answer in a few words."
QUESTION = "How warm is it in Paris?"
PARAMETERS = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}


class Temperature(pydantic.BaseModel):
    celsius: int


def weather(city: str) -> str:
    """The temperature in a city."""
    return "21 C" if city == "Paris" else "unknown city"


def openai() -> str:
    from openai import OpenAI

    create = OpenAI().responses.create
    tool = {"type": "function", "name": "weather", "description": weather.__doc__, "parameters": PARAMETERS}
    settings = {"model": MODEL, "instructions": INSTRUCTIONS, "tools": [tool]}
    history: list[Any] = [{"role": "user", "content": QUESTION}]
    history += create(input=history, **settings).output
    result = weather(**json.loads(history[-1].arguments))
    history.append({"type": "function_call_output", "call_id": history[-1].call_id, "output": result})
    return str(create(input=history, **settings).output_text)


def anthropic() -> str:
    from anthropic import Anthropic

    create = Anthropic().messages.create
    tool = {"name": "weather", "description": weather.__doc__, "input_schema": PARAMETERS}
    settings = {"model": MODEL, "system": INSTRUCTIONS, "tools": [tool], "max_tokens": 200}
    history: list[Any] = [{"role": "user", "content": QUESTION}]
    blocks = create(messages=history, **settings).content
    result = {"type": "tool_result", "tool_use_id": blocks[-1].id, "content": weather(**blocks[-1].input)}
    history += [{"role": "assistant", "content": blocks}, {"role": "user", "content": [result]}]
    return str(create(messages=history, **settings).content[-1].text)


def openai_agents() -> str:
    from agents import Agent, Runner, function_tool, set_tracing_disabled

    set_tracing_disabled(True)
    agent = Agent(name="Forecaster", model=MODEL, instructions=INSTRUCTIONS, tools=[function_tool(weather)])
    return str(Runner.run_sync(agent, QUESTION).final_output)


def pydantic_ai() -> str:
    from pydantic_ai import Agent

    agent = Agent(f"openai:{MODEL}", instructions=INSTRUCTIONS, tools=[weather], output_type=Temperature)
    return str(agent.run_sync(QUESTION).output)


def langchain() -> str:
    from langchain_core.tools import tool
    from langchain_openai import ChatOpenAI

    model, wrapped = ChatOpenAI(model=MODEL), tool(weather)
    history: list[Any] = [("system", INSTRUCTIONS), ("user", QUESTION)]
    history.append(model.bind_tools([wrapped], strict=True).invoke(history))
    history += map(wrapped.invoke, history[-1].tool_calls)
    return str(model.with_structured_output(Temperature, tools=[wrapped], strict=True).invoke(history))


def litellm() -> str:
    from litellm import completion

    tools = [
        {"type": "function", "function": {"name": "weather", "description": weather.__doc__, "parameters": PARAMETERS}}
    ]
    history: list[Any] = [{"role": "system", "content": INSTRUCTIONS}, {"role": "user", "content": QUESTION}]
    settings = {"model": f"openai/{MODEL}", "api_base": os.environ["OPENAI_BASE_URL"], "tools": tools}
    history.append(completion(messages=history, **settings).choices[0].message)
    for call in history[-1].tool_calls:
        result = weather(**json.loads(call.function.arguments))
        history.append({"role": "tool", "tool_call_id": call.id, "content": result})
    return str(completion(messages=history, **settings).choices[0].message.content)


if __name__ == "__main__":
    print({f.__name__: f for f in (openai, anthropic, openai_agents, pydantic_ai, langchain, litellm)}[sys.argv[1]]())
