"""Uses the chat page in a headless Chromium, with SmolLM2 and with models whose replies are scripted.

    apt-get install chromium && pip install playwright
    python tests/clients/check_page.py build/kerf [--only NAME] [--screenshots FOLDER]

It downloads SmolLM2-135M-Instruct if need be. Any error on the page, and any request that is not to the server, fails.
"""

import argparse
import base64
import json
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from threading import Thread
from typing import Any

from playwright.sync_api import expect, sync_playwright
from scripted_model import write_scripted_model
from server_process import Server, serving

REAL = "HuggingFaceTB/SmolLM2-135M-Instruct"
KEY = "sécret"
IMAGES = Path(__file__).resolve().parents[1] / "data" / "images"
PHONE = {"viewport": {"width": 390, "height": 780}, "is_mobile": True, "has_touch": True, "device_scale_factor": 2}

CODE = 'def area(r):\n    return 3.14 * r**2  # <b> & "quotes"'
RICH = [
    "<think>",
    "The user wants a *tour*.",
    " I will give one.",
    "</think>",
    "# A tour\n\nSome **bold** text, `code`, and a price of $5 or $10 in (~2 s) or (~3 s).\n\n",
    "```python\n" + CODE[:20],
    CODE[20:] + "\n```\n\n",
    "| Model | Size |\n|---|--:|\n| small<br>fast | 135 |\n\n",
    "3. third\n4. fourth\n   - [x] done\n\n> Quoted, with $e^{i\\pi} + 1 = 0$.\n\n",
    "$$\n\\sum_{k=1}^n k\n= \\frac{n(n+1)}{2}\n$$\n\nThe end.",
]

# TRAP becomes the address of a server of this script's, which must get no request.
HOSTILE = [
    "<script>window.owned = 1</script>\n\n",
    '<img src="TRAP/tag" onerror="window.owned = 1">\n\n',
    '![alt" onerror="window.owned = 1](TRAP/image?secret=1) ![reference][r]\n\n[r]: TRAP/reference\n\n',
    "[a](javascript:window.owned=1) [b](JaVaScRiPt&colon;window.owned=1) <javascript:window.owned=1>\n\n",
    "[c](data:text/html,x) [d](/status) [e](#status) ![f](javascript:window.owned=1)\n\n",
    '<iframe src="TRAP/frame"></iframe><link rel="stylesheet" href="TRAP/sheet"><base href="TRAP/">\n\n',
    '<style>body { background: url(TRAP/style) }</style><meta http-equiv="refresh" content="0;url=TRAP/away">\n\n',
    '<svg onload="window.owned = 1"><image href="TRAP/svg"/></svg><form action="TRAP/form"><input id="message">\n\n',
    '```"><img/src=TRAP/fence>\n</code></pre><script>window.owned = 1</script>\n```\n\n',
    '```html\n<img src="TRAP/highlighted" onerror="window.owned = 1">\n```\n\n```constructor\nx\n```\n\n',
    "$\\href{javascript:window.owned=1}{x}$ $\\includegraphics{TRAP/tex}$ $\\def\\a{\\a\\a}\\a$",
    " $\\def\\a#1{\\a{#1#1}}\\a x$",
    " $</span><img src=x>$\n\n",
    "Done.",
]


@dataclass
class Bench:
    browser: Any
    server: Server
    trap: str
    screenshots: Path | None

    @contextmanager
    def page(self, model: str | None = None, **options: Any) -> Iterator[Any]:
        """In a fresh profile. With a model, it has been given the key, and that model has been chosen."""
        options = {"viewport": {"width": 1200, "height": 760}} | options
        context = self.browser.new_context(permissions=["clipboard-read", "clipboard-write"], **options)
        page, faults = context.new_page(), list[str]()

        def on_console(line: Any) -> None:
            if line.type == "error" and "status of 4" not in line.text:  # some requests are meant to be refused
                faults.append(line.text)

        def on_request(request: Any) -> None:
            if not request.url.startswith((self.server.url, "blob:")):
                faults.append(request.url)

        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("console", on_console)
        context.on("request", on_request)
        page.goto(self.server.url)
        if model:
            page.get_by_label("Remember it").check()
            page.get_by_label("API key", exact=True).fill(KEY)
            page.keyboard.press("Enter")
            choose(page, model)
        yield page
        context.close()
        assert not faults, faults

    def shoot(self, page: Any, name: str) -> None:
        if self.screenshots:
            page.screenshot(path=self.screenshots / f"{name}.png")


def button(scope: Any, name: str) -> Any:
    return scope.get_by_role("button", name=name, exact=True)


def choose(page: Any, model: str) -> None:
    page.locator("#model").click()
    page.locator("#picker-list button", has_text=model).click()


def configure(page: Any, **fields: Any) -> None:
    button(page, "Settings").click()
    for name, value in fields.items():
        page.locator(f"[name={name}]").fill(str(value))
    button(page, "Close the settings").click()


def sent_by(page: Any, action: Callable[[], Any]) -> Any:
    """The body of the request that the action makes, once its reply has ended."""
    with page.expect_request("**/chat/completions") as request:
        action()
    expect(button(page, "Stop")).to_be_hidden()
    return request.value.post_data_json


def say(page: Any, text: str) -> Any:
    page.locator("#message").fill(text)
    return sent_by(page, button(page, "Send").click)


def last_reply(page: Any) -> Any:
    return page.locator(".assistant").last


def copied(page: Any, control: Any) -> str:
    control.click()
    return str(page.evaluate("navigator.clipboard.readText()"))


def downloaded(page: Any, control: Any) -> str:
    with page.expect_download() as download:
        control.click()
    return Path(download.value.path()).read_text()


def complete(page: Any, body: Any) -> Any:
    """Past the page, and whole."""
    fields = {name: value for name, value in body.items() if not name.startswith("stream")}
    script = """async ([body, key]) => {
        const headers = {"Content-Type": "application/json", "x-api-key": key};
        return (await fetch("v1/chat/completions", {method: "POST", body, headers})).json();
    }"""
    return page.evaluate(script, [json.dumps(fields), KEY.encode().decode("latin-1")])


def check_keyboard(bench: Bench) -> None:
    """From the key to a real reply, with no pointer."""
    with bench.page() as page:
        keys = page.keyboard
        for key in "wrong", KEY:
            expect(page.locator("#key")).to_be_focused()
            expect(page.locator("#key-problem")).to_be_visible(visible=key == KEY)
            keys.insert_text(key)
            keys.press("Enter")
        expect(page.locator("#message")).to_be_focused()
        keys.press("Control+k")
        keys.type("smollm2")
        bench.shoot(page, "picker")
        keys.press("ArrowDown")
        keys.press("Enter")
        keys.type("Write a very long story")
        keys.press("Shift+Enter")
        keys.type("about a saw.")
        with page.expect_request("**/chat/completions") as request:
            keys.press("Enter")
        assert request.value.post_data_json["messages"][0]["content"] == "Write a very long story\nabout a saw."
        expect(last_reply(page).locator(".markdown p").first).to_contain_text(" ")
        keys.press("Escape")
        expect(last_reply(page).locator(".figures")).to_contain_text("stopped")
        bench.server.await_line("cancelled, since the client left")
        keys.press("ArrowUp")
        expect(page.get_by_label("Your message")).to_be_focused()
        keys.press("Escape")
        keys.press("Control+Shift+O")
        expect(page.locator("#welcome")).to_contain_text("SmolLM2")


def check_real_chat(bench: Bench) -> None:
    with bench.page(REAL) as page:
        configure(page, system="Be brief.", temperature=0, max_tokens=24)
        body = say(page, "Why is the sky blue?")
        assert body["messages"][0] == {"role": "system", "content": "Be brief."} and body["max_tokens"] == 24
        first = copied(page, button(last_reply(page), "Copy"))
        whole = complete(page, body)
        assert first == whole["choices"][0]["message"]["content"]
        expect(last_reply(page).locator(".figures")).to_contain_text(re.compile(r"[\d.]+ tok/s · 24 tokens.*cut off"))
        expect(page.locator("#context")).to_have_text(f"{whole['usage']['total_tokens']} / 8,192")

        sent_by(page, button(page, "Continue").click)
        longer = copied(page, button(last_reply(page), "Copy"))
        assert longer.startswith(first) and longer != first
        assert say(page, "And grass?")["messages"][2] == {"role": "assistant", "content": longer}

        assert sent_by(page, button(last_reply(page), "Regenerate").click)["messages"][-1]["content"] == "And grass?"
        expect(last_reply(page).locator(".versions")).to_have_text("2/2")
        button(page, "Edit").first.click()
        page.get_by_label("Your message").fill("Why is snow white?")
        assert len(sent_by(page, button(page, "Send again").click)["messages"]) == 2
        page.reload()
        button(page, "Earlier version").click()
        expect(page.locator(".bubble")).to_have_text(["Why is the sky blue?", "And grass?"])

        say(page, "word " * 9000)
        expect(last_reply(page).get_by_role("alert")).to_contain_text("maximum context length is 8192")
        page.get_by_role("link", name="Status").click()
        expect(page.locator("#status")).to_contain_text(re.compile(r"SmolLM2-135M-Instruct25\d MiB.*context of 8,192"))
        bench.shoot(page, "status")


def check_interruptions(bench: Bench) -> None:
    with bench.page(REAL) as page:
        configure(page, temperature=0)
        page.locator("#message").fill("Write a very long story about a saw.")
        button(page, "Send").click()
        expect(last_reply(page).locator(".markdown").last).to_contain_text(re.compile(r"(\w+\W+){8}"))
        begun = last_reply(page).locator(".markdown").last.inner_text()[:20]

        page.get_by_role("link", name="New chat").click()
        choose(page, "test/rich")
        page.route("**/chat/completions", lambda route: route.fulfill(body=": keep-alive\n\n"), times=1)
        say(page, "Meanwhile.")
        expect(last_reply(page).get_by_role("alert")).to_contain_text("connection to the server was lost")
        sent_by(page, button(page, "Regenerate").click)
        expect(last_reply(page)).to_contain_text("The end.")
        expect(last_reply(page).locator(".versions, [role=alert]:visible")).to_have_count(0)

        expect(page.get_by_label("replying")).to_have_count(1)
        page.get_by_role("link", name="Write a very long").click()
        page.reload()
        expect(last_reply(page)).to_contain_text(begun)
        expect(button(page, "Continue")).to_be_visible()


def check_markdown(bench: Bench) -> None:
    with bench.page("test/rich") as page:
        say(page, "Give me a tour.")
        reply = last_reply(page)
        expect(reply.get_by_text("I will give one.")).to_be_hidden()
        reply.locator("summary").click()
        expect(reply.locator(".reasoning em")).to_have_text("tour")
        expect(reply.get_by_role("heading")).to_have_text("A tour")
        expect(reply).to_contain_text("a price of $5 or $10 in (~2 s) or (~3 s)")
        expect(reply.locator(".hljs-keyword")).to_have_text(["def", "return"])
        assert copied(page, button(reply, "Copy the code")) == CODE
        for selector, count in {"td br": 1, "td[align=right]": 1, "ol[start='3']": 1, "math": 2, "mfrac": 1}.items():
            expect(reply.locator(selector)).to_have_count(count)
        for theme, color in ("dark", "rgb(27, 26, 25)"), ("light", "rgb(255, 255, 255)"):
            page.emulate_media(color_scheme=theme)
            expect(page.locator("body")).to_have_css("background-color", color)
            bench.shoot(page, f"markdown-{theme}")
        assert say(page, "Again.")["messages"][1]["reasoning_content"] == "".join(RICH[1:3])


def assert_harmless(bench: Bench, page: Any) -> None:
    tags = page.evaluate("[...document.querySelectorAll('.markdown *')].map((node) => node.localName)")
    assert not set(tags) & {"script", "img", "iframe", "link", "base", "style", "meta", "form", "input", "image"}, tags
    for link in page.locator(".markdown a").all():
        assert link.get_attribute("href").startswith(bench.trap) and "noreferrer" in link.get_attribute("rel")
    assert page.evaluate("window.owned") is None


def check_hostile_markdown(bench: Bench) -> None:
    with bench.page("test/hostile") as page:
        say(page, HOSTILE[0] + HOSTILE[1].replace("TRAP", bench.trap))
        expect(last_reply(page)).to_contain_text(re.compile(r"<script>window.owned = 1</script>.*Done\.", re.DOTALL))
        expect(last_reply(page).get_by_role("link")).not_to_have_count(0)
        assert_harmless(bench, page)
        bench.shoot(page, "hostile")

        # Each prefix is what a stream may show for a moment.
        script = """async (text) => {
            const view = (await import("./page/markdown.js")).markdownView();
            document.getElementById("transcript").append(view.root);
            for (let end = 0; end <= text.length; ++end) {
                view.show(text.slice(0, end));
                if (view.root.querySelector("img, script, iframe, style, a:not([href^=http])")) return end;
            }
            view.show(">".repeat(20000) + " deep");
            return view.root.textContent.endsWith("deep") ? null : "the deep quote is lost";
        }"""
        assert page.evaluate(script, "".join(HOSTILE).replace("TRAP", bench.trap)) is None

        choose(page, REAL)
        page.get_by_role("link", name="New chat").click()
        configure(page, temperature=0, max_tokens=60)
        say(page, "Repeat this line exactly: <script>window.owned = 1</script><img src=x onerror=alert(1)>")
        assert "<script>" in copied(page, button(last_reply(page), "Copy")), "SmolLM2 did not play along"
        assert_harmless(bench, page)


def check_policy(bench: Bench) -> None:
    """What a fault in the renderer and the sanitizer would come to."""
    context = bench.browser.new_context()
    page = context.new_page()
    page.goto(bench.server.url)
    script = """async (trap) => {
        const refused = (attempt) => Promise.resolve().then(attempt).then(() => false, () => true);
        return [
            await refused(() => document.body.insertAdjacentHTML("beforeend", "<b>markup</b>")),
            await refused(() => (document.createElement("script").text = "window.owned = 1")),
            await refused(() => Object.assign(new Image(), {src: `${trap}/policy`}).decode()),
            await refused(() => fetch(`${trap}/fetch`, {mode: "no-cors"})),
        ];
    }"""
    assert all(page.evaluate(script, bench.trap))
    context.close()


def hand_over(page: Any, how: str, name: str, kind: str, content: bytes) -> None:
    script = """([how, name, type, content]) => {
        const data = new DataTransfer();
        data.items.add(new File([Uint8Array.from(atob(content), (c) => c.charCodeAt(0))], name, {type}));
        const event = how === "drop" ? new DragEvent(how, {dataTransfer: data, bubbles: true, cancelable: true})
                                     : new ClipboardEvent(how, {clipboardData: data, cancelable: true});
        document.getElementById("message").dispatchEvent(event);
    }"""
    page.evaluate(script, [how, name, kind, base64.b64encode(content).decode()])


def check_attachments(bench: Bench) -> None:
    with bench.page("test/rich") as page:
        files = {
            "a.md": "```\ncafé\n```".encode("utf-8-sig"),
            "b.txt": "café\r\n".encode("utf-16"),
            "c.csv": b"caf\xe9",
        }
        for index, (name, content) in enumerate(files.items()):
            hand_over(page, "drop" if index else "paste", name, "", content)
            expect(page.locator("#pending .attachment")).to_have_count(index + 1)
        for name, kind, content, words in [
            ("d.bin", "", b"\0\1", "neither an image nor text"),
            ("e.pdf", "application/pdf", b"%PDF-1.4", "it is a PDF"),
            ("f.png", "image/png", b"no image", "cannot read it as an image"),
        ]:
            hand_over(page, "drop", name, kind, content)
            expect(page.locator("#toasts")).to_contain_text(re.compile(f"{name} was not attached: .*{words}"))
        quoted = "a.md:\n````\n```\ncafé\n```\n````\n\nb.txt:\n```\ncafé\n```\n\nc.csv:\n```\ncafé\n```\n\nCompare."
        assert say(page, "Compare.")["messages"][0]["content"] == quoted

        picture = (IMAGES / "wide.png").read_bytes()
        hand_over(page, "paste", "wide.png", "image/png", picture)
        button(page, "Send").click()
        expect(page.locator("#toasts")).to_contain_text("rich takes no images")

        # No model here sees, so the page is told that one does. The server must then get as far as saying so.
        def claim_vision(route: Any) -> None:
            route.fulfill(body=latest.replace('"vision":false', '"vision":true'), content_type="application/json")

        with page.expect_response("**/status") as response:
            choose(page, "test/rich")
        latest = response.value.text()
        page.route("**/status", claim_vision)
        page.locator("#model").click()
        page.locator("#picker-list button", has_text=re.compile("test/rich.*images")).click()
        page.locator("#attach-files").set_input_files(
            [{"name": "big.png", "mimeType": "image/png", "buffer": picture + bytes(1 << 20)}]
        )
        expect(page.locator("#pending img")).to_have_count(2)
        bench.shoot(page, "attachments")
        small, big, _ = say(page, "What are these?")["messages"][-1]["content"]
        assert small["image_url"]["url"] == "data:image/png;base64," + base64.b64encode(picture).decode()
        assert big["image_url"]["url"].startswith("data:image/jpeg;base64,")
        expect(last_reply(page).get_by_role("alert")).to_contain_text("image")


def check_chats(bench: Bench) -> None:
    with bench.page("test/rich") as page:
        rows = page.locator("#chats a")
        for text in "About saws", "About planes":
            page.get_by_role("link", name="New chat").click()
            say(page, text)
        other = page.context.new_page()
        other.goto(page.url)
        expect(other.locator(".bubble")).to_have_text("About planes")
        button(page, "Rename").click()
        page.keyboard.type("Planing\n")
        expect(other.locator("#chats a")).to_have_text(["Planing", "About saws"])
        page.get_by_label("Search chats").fill("SAWS")
        expect(rows).to_have_text(["About saws"])
        page.get_by_label("Search chats").fill("")

        button(page, "Export this chat").click()
        assert re.search(
            r"## User\n\nAbout planes.*> The user.*```python", downloaded(page, button(page, "Markdown")), re.S
        )
        button(page, "Export this chat").click()
        assert "choices" in complete(page, json.loads(downloaded(page, button(page, "JSON"))))

        backup = downloaded(page, button(page, "Back up"))
        button(page, "Delete").click()
        expect(page.locator("#welcome")).to_be_visible()
        button(page, "Undo").click()
        expect(other.locator("#chats a")).to_have_count(2)

    with bench.page("test/rich") as page:
        for content, words in [
            (backup.replace('"parent":0', '"parent":1'), "chat number 1 is damaged"),
            ("[]", "no backup"),
            (backup, "Restored 2 of 2"),
            (backup, "Restored 0 of 2"),
        ]:
            file = {"name": "backup.json", "mimeType": "application/json", "buffer": content.encode()}
            page.locator("#restore-file").set_input_files([file])
            expect(page.locator("#toasts")).to_contain_text(words)
        page.reload()
        page.get_by_role("link", name="About saws").click()
        expect(last_reply(page)).to_contain_text("The end.")


def check_two_tabs(bench: Bench) -> None:
    with bench.page("test/rich") as page:
        say(page, "About saws")
        other = page.context.new_page()
        other.goto(page.url)
        held: list[Any] = []
        page.route("**/chat/completions", lambda route: held.append(route))
        page.locator("#message").fill("From the first tab")
        button(page, "Send").click()
        expect(button(page, "Stop")).to_be_visible()
        say(other, "From the second tab")
        held[0].continue_()
        expect(button(page, "Stop")).to_be_hidden()
        page.reload()
        expect(page.locator(".bubble").last).to_have_text("From the first tab")
        page.get_by_role("link", name="(other tab)").click()
        expect(page.locator(".bubble").last).to_have_text("From the second tab")


def check_phone(bench: Bench) -> None:
    with bench.page("test/rich", color_scheme="dark", **PHONE) as page:
        say(page, "A_long_word_" * 9)
        bench.shoot(page, "phone-chat")
        overflows = (
            "(id) => [document.documentElement, document.getElementById(id)].some((e) => e.scrollWidth > e.clientWidth)"
        )
        assert not page.evaluate(overflows, "scroller")
        expect(last_reply(page).get_by_text("The end.")).to_be_in_viewport()

        # As over plain HTTP from another machine.
        page.evaluate("() => { window.kept = navigator.clipboard; delete Navigator.prototype.clipboard; }")
        button(page, "Copy the code").tap()
        assert page.evaluate("kept.readText()") == CODE
        button(page, "Chats").tap()
        bench.shoot(page, "phone-chats")
        page.get_by_role("link", name="Status").tap()
        expect(page.locator("#sidebar")).to_be_hidden()
        expect(page.get_by_text("Decode", exact=True).first).to_be_visible()
        assert not page.evaluate(overflows, "status")
        bench.shoot(page, "phone-status")


CHECKS = [
    check_keyboard,
    check_real_chat,
    check_interruptions,
    check_markdown,
    check_hostile_markdown,
    check_policy,
    check_attachments,
    check_chats,
    check_two_tabs,
    check_phone,
]


def add_scripted(cache: Path, name: str, script: list[str]) -> None:
    repository, commit = cache / f"models--test--{name}", "a" * 40
    for folder in "refs", f"snapshots/{commit}":
        (repository / folder).mkdir(parents=True)
    (repository / "refs" / "main").write_text(commit)
    write_scripted_model(repository / "snapshots" / commit, script, ["unused"])
    (repository / "snapshots" / commit / "tokenizer_config.json").write_text("{}")


class Trap(BaseHTTPRequestHandler):
    sprung = False

    def do_GET(self) -> None:
        Trap.sprung = True
        self.send_error(404)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("kerf")
    parser.add_argument("--only", default="", help="part of a check's name")
    parser.add_argument("--screenshots", type=Path)
    options = parser.parse_args()
    expect.set_options(timeout=60_000)

    trap = HTTPServer(("127.0.0.1", 0), Trap)
    Thread(target=trap.serve_forever, daemon=True).start()
    trap_url = f"http://127.0.0.1:{trap.server_port}"
    real = Path(subprocess.check_output([options.kerf, "pull", REAL], text=True).strip()).parents[1]
    with tempfile.TemporaryDirectory() as cache, sync_playwright() as playwright:
        (Path(cache) / real.name).symlink_to(real)
        add_scripted(Path(cache), "rich", RICH)
        add_scripted(Path(cache), "hostile", [piece.replace("TRAP", trap_url) for piece in HOSTILE])
        os.environ.update(HF_HUB_CACHE=cache, OLLAMA_MODELS=cache)
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        with serving(options.kerf, None, "--api-key", KEY, "--devices", "cpu", "-t", "1") as server:
            for check in CHECKS:
                if options.only in check.__name__:
                    check(Bench(browser, server, trap_url, options.screenshots))
                    assert not Trap.sprung
                    print(f"{check.__name__}: passed in Chromium {browser.version}")


if __name__ == "__main__":
    main()
