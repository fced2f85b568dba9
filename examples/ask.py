"""Streams a reply through ctypes, with no package but Python's own: ask.py MODEL QUESTION

libkerf.so.0 must be where the loader looks, for example through LD_LIBRARY_PATH=PREFIX/lib.
"""

import ctypes
import signal
import sys
from contextlib import ExitStack
from ctypes import POINTER, byref, c_bool, c_char_p, c_double, c_int32, c_size_t, c_void_p, sizeof

kerf = ctypes.CDLL("libkerf.so.0")
kerf.kerf_last_error.restype = c_char_p

TextCallback = ctypes.CFUNCTYPE(c_bool, POINTER(ctypes.c_char), c_size_t, c_void_p)


class ReplyInfo(ctypes.Structure):
    """kerf_reply_info as release 0.1.0 has it. A later library fills in as much as `size` says."""

    _fields_ = (
        ("size", c_size_t),
        ("finish", c_int32),
        ("prompt_tokens", c_int32),
        ("reused_tokens", c_int32),
        ("reply_tokens", c_int32),
        ("prompt_seconds", c_double),
        ("reply_seconds", c_double),
    )


class Message(ctypes.Structure):
    _fields_ = (
        ("size", c_size_t),
        ("role", c_char_p),
        ("text", c_char_p),
        ("images", c_void_p),
        ("image_count", c_size_t),
    )


class ReplyOptions(ctypes.Structure):
    _fields_ = (
        ("size", c_size_t),
        ("sampling", c_void_p),
        ("max_tokens", c_int32),
        ("think_budget", c_int32),
        ("stop", POINTER(c_char_p)),
        ("stop_count", c_size_t),
        ("on_answer", TextCallback),
        ("on_reasoning", TextCallback),
        ("on_tool_call", c_void_p),
        ("on_progress", c_void_p),
        ("user", c_void_p),
        ("cancel", c_void_p),
    )


def check(status: int) -> None:
    if status != 0:
        sys.exit(kerf.kerf_last_error().decode())


def show(text: c_char_p, size: int, _user: int | None) -> bool:
    print(ctypes.string_at(text, size).decode(), end="", flush=True)
    return True


def ask(name: str, question: str) -> None:
    model, chat = c_void_p(), c_void_p()
    with ExitStack() as handles:
        check(kerf.kerf_model_open(name.encode(), None, byref(model)))
        handles.callback(kerf.kerf_model_free, model)
        check(kerf.kerf_chat_new(model, None, byref(chat)))
        handles.callback(kerf.kerf_chat_free, chat)

        check(kerf.kerf_chat_add(chat, byref(Message(size=sizeof(Message), text=question.encode()))))
        options = ReplyOptions(size=sizeof(ReplyOptions), max_tokens=1000, on_answer=TextCallback(show))
        info = ReplyInfo(size=sizeof(ReplyInfo))
        check(kerf.kerf_chat_reply(chat, byref(options), byref(info)))
        print()
        print(f"[{info.reply_tokens} tokens in {info.reply_seconds:.1f} s]", file=sys.stderr)


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit("usage: ask.py MODEL QUESTION")
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # ctypes would swallow a KeyboardInterrupt in the callback
    ask(sys.argv[1], sys.argv[2])
