"""Records what Python's Jinja2, as transformers sets it up, makes of small templates, in tests/data/jinja/.

    python tests/tools/make_jinja_fixtures.py

The templates are the lines of snippets.txt, under "## topic" headings, with ⏎ for a line feed, ␍ for a carriage return
and ⇥ for a tab. Each sees the variables of variables.json. Where Jinja2 raises an exception, null is recorded.
"""

import json
from datetime import datetime
from pathlib import Path
from unittest import mock

from transformers.utils import chat_template_utils

FOLDER = Path(__file__).resolve().parents[1] / "data" / "jinja"
CONTROLS = str.maketrans("⏎␍⇥", "\n\r\t")


def render(source: str) -> str | None:
    variables = json.loads((FOLDER / "variables.json").read_text())
    try:
        with mock.patch.object(chat_template_utils, "datetime", mock.Mock(now=lambda: datetime(2031, 3, 4, 15, 6, 7))):
            return chat_template_utils._compile_jinja_template(source).render(variables)
    except Exception as error:
        print(f"{source!r}\n    raises {type(error).__name__}: {error}")
        return None


def main() -> None:
    topics: dict[str, list[str]] = {}
    for line in (FOLDER / "snippets.txt").read_text().split("\n"):
        if line.startswith("## "):
            cases = topics[line[3:]] = []
        elif line:
            source = line.translate(CONTROLS)
            cases.append(json.dumps([source, render(source)], ensure_ascii=False))
    parts = [f'"{topic}": [\n' + ",\n".join(cases) + "\n]" for topic, cases in topics.items()]
    (FOLDER / "recorded.json").write_text("{\n" + ",\n".join(parts) + "\n}\n")


if __name__ == "__main__":
    main()
