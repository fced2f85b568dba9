"""Runs the tool tasks with transformers, greedily and in f32, and writes what check_tool_tasks.py compares with.

    python tests/clients/record_tool_tasks.py "$(build/kerf pull HuggingFaceTB/SmolLM3-3B)" transformers.json

Needs torch and transformers.
"""

import json
import re
import sys
from functools import partial
from pathlib import Path
from typing import Any

import torch
import transformers
from tool_tasks import MAX_TOKENS, TASKS, TOOLS, Json

SHARED = -1  # the owner of the opening


def linear_in_f32(weight: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
    """Widens a few rows at a time, so that the model takes no more memory than its file."""
    return torch.cat([torch.nn.functional.linear(x, rows.float()) for rows in weight.split(512)], -1)


class PackedBatch:
    """All tasks in one sequence, masked from each other, so that their common opening is computed and held once."""

    def __init__(self, model: Any, opening: list[int]) -> None:
        self.model, self.cache = model, transformers.DynamicCache()
        self.owners: list[int] = []  # of each cached token
        self.next_tokens({SHARED: opening})

    def next_tokens(self, sequences: dict[int, list[int]]) -> dict[int, int]:
        new: list[int] = []
        positions: list[int] = []
        last = []
        for owner, tokens in sequences.items():
            held = sum(other in (owner, SHARED) for other in self.owners)
            new += tokens[held:]
            positions += range(held, len(tokens))
            self.owners += [owner] * (len(tokens) - held)
            last.append(len(new) - 1)
        owners = torch.tensor(self.owners)
        visible = ((owners == owners[-len(new) :, None]) | (owners == SHARED)).tril(len(owners) - len(new))
        logits = self.model(
            inputs_embeds=self.model.get_input_embeddings()(torch.tensor([new])).float(),
            position_ids=torch.tensor([positions]),
            attention_mask=torch.where(visible, 0.0, -torch.inf)[None, None],
            past_key_values=self.cache,
            use_cache=True,
            logits_to_keep=torch.tensor(last),
        ).logits[0]
        return dict(zip(sequences, logits.argmax(-1).tolist(), strict=True))

    def generate(self, prompts: dict[int, list[int]], limit: int, stop: int) -> dict[int, list[int]]:
        replies: dict[int, list[int]] = {owner: [] for owner in prompts}
        running = list(prompts)
        for _ in range(limit):
            drawn = self.next_tokens({owner: prompts[owner] + replies[owner] for owner in running})
            running = [owner for owner in running if drawn[owner] != stop]
            if not running:
                break
            for owner in running:
                replies[owner].append(drawn[owner])
            print(len(running), end=" ", file=sys.stderr, flush=True)
        return replies


def calls_in(reply: str) -> list[Json]:
    try:
        return [json.loads(call) for call in re.findall(r"<tool_call>(.*?)</tool_call>", reply, re.DOTALL)]
    except json.JSONDecodeError:
        return []


@torch.inference_mode()
def main() -> None:
    folder, output = sys.argv[1:]
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder, clean_up_tokenization_spaces=False)
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype="auto")
    for module in model.modules():
        if isinstance(module, torch.nn.Linear):
            assert module.bias is None
            module.forward = partial(linear_in_f32, module.weight)

    def prompt(messages: list[Json]) -> list[int]:
        options = {"tools": TOOLS, "enable_thinking": False, "add_generation_prompt": True, "return_dict": True}
        return list(tokenizer.apply_chat_template(messages, **options).input_ids)

    prompts = {index: prompt(task.messages()) for index, task in enumerate(TASKS)}
    shared = next(i for i, tokens in enumerate(zip(*prompts.values(), strict=False)) if len(set(tokens)) > 1)
    batch = PackedBatch(model, prompts[0][:shared])
    replies = map(tokenizer.decode, batch.generate(prompts, MAX_TOKENS, tokenizer.eos_token_id).values())
    records = [{"prompt": prompts[i], "reply": reply, "calls": calls_in(reply)} for i, reply in enumerate(replies)]
    Path(output).write_text(json.dumps(records))


if __name__ == "__main__":
    main()
