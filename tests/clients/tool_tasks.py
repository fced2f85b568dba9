"""Thirty small tool tasks, model-written. Each is solved by exactly one call, with exactly these arguments."""

from dataclasses import dataclass
from typing import Any

Json = dict[str, Any]

SYSTEM = "Answer with one tool call."
MAX_TOKENS = 48


def tool(name: str, description: str, **properties: Json) -> Json:
    parameters = {"type": "object", "properties": properties, "required": list(properties)}
    return {"type": "function", "function": {"name": name, "description": description, "parameters": parameters}}


STRING, NUMBER = {"type": "string"}, {"type": "number"}
TOOLS = [
    tool("temperature", "The temperature now", city=STRING, unit={"enum": ["celsius", "fahrenheit"]}),
    tool("convert", "Convert money between ISO currency codes", amount=NUMBER, source=STRING, target=STRING),
    tool("count_lines", "Count a file's lines", path=STRING),
    tool("grep", "Name the file that has this text", text=STRING, ignore_case={"type": "boolean"}),
    tool("locate_order", "The city that an order is in", order_id={"type": "integer"}),
    tool("total", "Add numbers", numbers={"type": "array", "items": NUMBER}),
]
PARAMETERS = {t["function"]["name"]: t["function"]["parameters"]["required"] for t in TOOLS}


@dataclass
class Task:
    question: str
    tool: str
    values: list[Any]  # of the tool's parameters, in their order

    def messages(self) -> list[Json]:
        return [{"role": "system", "content": SYSTEM}, {"role": "user", "content": self.question}]

    def is_solved_by(self, calls: list[Json]) -> bool:
        """Each call is {"name", "arguments"}."""
        return calls == [{"name": self.tool, "arguments": dict(zip(PARAMETERS[self.tool], self.values, strict=True))}]


TASKS = [
    Task("How warm is Lisbon, in Celsius?", "temperature", ["Lisbon", "celsius"]),
    Task("Temperature in Denver, in Fahrenheit?", "temperature", ["Denver", "fahrenheit"]),
    Task("How many °C is it in Kraków?", "temperature", ["Kraków", "celsius"]),
    Task("Is it hot in Japan's capital? Use °F.", "temperature", ["Tokyo", "fahrenheit"]),
    Task("Wie viel Grad Celsius hat es in Hamburg?", "temperature", ["Hamburg", "celsius"]),
    Task("Convert 250 USD to EUR.", "convert", [250, "USD", "EUR"]),
    Task("What are 19.5 British pounds in yen?", "convert", [19.5, "GBP", "JPY"]),
    Task("How many Swiss francs do I get for forty euros?", "convert", [40, "EUR", "CHF"]),
    Task("I have 2k CAD. What is that in MXN?", "convert", [2000, "CAD", "MXN"]),
    Task("In INR, what is 75 AUD?", "convert", [75, "AUD", "INR"]),
    Task("How many lines has src/main.c?", "count_lines", ["src/main.c"]),
    Task("How long is README.md?", "count_lines", ["README.md"]),
    Task("Count the lines of 'my notes/día 1.txt'.", "count_lines", ["my notes/día 1.txt"]),
    Task("Count the lines of hosts, which is in /etc.", "count_lines", ["/etc/hosts"]),
    Task("Count the lines of C:\\logs\\new.txt", "count_lines", ["C:\\logs\\new.txt"]),
    Task("Which file has TODO? Match the case.", "grep", ["TODO", False]),
    Task("Find the file with timeout, in any case.", "grep", ["timeout", True]),
    Task("Search for `int main(`, case-sensitively.", "grep", ["int main(", False]),
    Task('Search for `say "hi"`, ignoring case.', "grep", ['say "hi"', True]),
    Task("Which file has the text 404? Ignore case.", "grep", ["404", True]),
    Task("Where is order 58213?", "locate_order", [58213]),
    Task("My parcel, #7741, is late. Where is it?", "locate_order", [7741]),
    Task("Order 12 came, but order 13 did not. Find it.", "locate_order", [13]),
    Task("Locate order three hundred and five.", "locate_order", [305]),
    Task("¿Dónde está el pedido 9902?", "locate_order", [9902]),
    Task("Add 3817, 2946 and 771.", "total", [[3817, 2946, 771]]),
    Task("Use a tool to sum 12.75 and 30.5.", "total", [[12.75, 30.5]]),
    Task("What is the total of 640, -85 and 19?", "total", [[640, -85, 19]]),
    Task("Rent is 1180, food 365 and power 92. Add them.", "total", [[1180, 365, 92]]),
    Task("Sum the whole numbers from 96 to 99.", "total", [[96, 97, 98, 99]]),
]
