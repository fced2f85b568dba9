"""Scores a small multiple-choice task with lm-eval, through `kerf serve` and through transformers, and compares.

    python tests/clients/check_log_likelihoods.py build/kerf "$(build/kerf pull HuggingFaceTB/SmolLM2-135M-Instruct)"

Further arguments go to `kerf serve`. Needs lm-eval[api], torch, transformers and accelerate.
"""

import json
import sys
import tempfile
from pathlib import Path
from typing import Any

import lm_eval
from server_process import serving

# f32 on both sides with --precise. The tuned kernels round the activations and the cache.
PRECISE_TOLERANCE, TUNED_TOLERANCE = 1e-3, 2e-2

# Model-written. The opening is longer than two pages of the cache, so that later requests reuse some of it.
OPENING = """Complete each sentence with the word that makes it true.

The largest planet of the solar system is Jupiter.
Water freezes at a temperature of zero degrees Celsius.
A triangle is a polygon that has three sides and three corners.
The longest river in South America is called the Amazon.
Bees collect nectar from flowers and turn it into honey.
The chemical symbol that stands for gold is Au.
A leap year has three hundred and sixty-six days.
The organ that pumps blood through the body is the heart.
Light from the Sun takes about eight minutes to reach the Earth.
A piano has black keys and white keys, and a violin has four strings.
"""
QUESTIONS = [
    ("The capital of France is", ["Paris", "Berlin", "São Paulo"]),
    ("Two plus two equals", ["four", "five", "twenty-two"]),
    ("The opposite of hot is", ["cold", "warm", "a chair"]),
    ("A baby cat is called a", ["kitten", "puppy", "小猫"]),
]


def write_task(folder: Path) -> dict[str, Any]:
    data = folder / "questions.jsonl"
    data.write_text("\n".join(json.dumps({"text": text, "choices": choices}) for text, choices in QUESTIONS))
    return {
        "task": "sentences",
        "dataset_path": "json",
        "dataset_kwargs": {"data_files": {"test": str(data)}, "cache_dir": str(folder)},
        "test_split": "test",
        "output_type": "multiple_choice",
        "description": OPENING,
        "doc_to_text": "text",
        "doc_to_choice": "choices",
        "doc_to_target": 0,
        "metric_list": [{"metric": "acc"}],
    }


def scores(back_end: str, **settings: Any) -> list[tuple[float, bool]]:
    """For each choice, its log-likelihood and whether it is the greedy continuation."""
    with tempfile.TemporaryDirectory() as folder:
        results = lm_eval.simple_evaluate(back_end, settings, tasks=[write_task(Path(folder))], device="cpu")
    return [score for sample in results["samples"]["sentences"] for score in sample["filtered_resps"]]


def main() -> None:
    kerf, model, *flags = sys.argv[1:]
    expected = scores("hf", pretrained=model, dtype="float32")
    with serving(kerf, model, "--ctx", "512", *flags) as server:
        got = scores("local-completions", model=model, base_url=f"{server.url}/v1/completions")
        replies = server.finished()
    error = max(abs(ours - theirs) for (ours, _), (theirs, _) in zip(got, expected, strict=True))
    reused, tokens = sum(reply.reused for reply in replies), sum(reply.prompt for reply in replies)
    print(f"{len(got)} log-likelihoods differ by at most {error:.1e}; {reused} of {tokens} prompt tokens were reused")
    assert error < (PRECISE_TOLERANCE if "--precise" in flags else TUNED_TOLERANCE)
    assert [greedy for _, greedy in got] == [greedy for _, greedy in expected]
    assert reused > 0


if __name__ == "__main__":
    main()
