"""A tool round trip through one agent framework, as its own documentation would write it. check_clients.py runs it.

    python frameworks.py NAME

It prints the model's last answer. The server and its key come from OPENAI_BASE_URL and OPENAI_API_KEY.
"""

import json
import os
import sys
from typing import Any

import pydantic

MODEL = "local"
INSTRUCTIONS = "Use the tool, then answer in a few words."
QUESTION = "How warm is it in Paris?"


class Temperature(pydantic.BaseModel):
    celsius: int


def weather(city: str) -> str:
    """The temperature in a city."""
    return "21 C" if city == "Paris" else "unknown city"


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
    history.append(model.bind_tools([wrapped]).invoke(history))
    history += map(wrapped.invoke, history[-1].tool_calls)
    return str(model.with_structured_output(Temperature, tools=[wrapped], strict=True).invoke(history))


def litellm() -> str:
    from litellm import completion

    schema = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
    tools = [
        {"type": "function", "function": {"name": "weather", "description": weather.__doc__, "parameters": schema}}
    ]
    history: list[Any] = [{"role": "system", "content": INSTRUCTIONS}, {"role": "user", "content": QUESTION}]
    settings = {"model": f"openai/{MODEL}", "api_base": os.environ["OPENAI_BASE_URL"], "tools": tools}
    history.append(completion(messages=history, **settings).choices[0].message)
    for call in history[-1].tool_calls:
        result = weather(**json.loads(call.function.arguments))
        history.append({"role": "tool", "tool_call_id": call.id, "content": result})
    return str(completion(messages=history, **settings).choices[0].message.content)


if __name__ == "__main__":
    print({f.__name__: f for f in (openai_agents, pydantic_ai, langchain, litellm)}[sys.argv[1]]())
