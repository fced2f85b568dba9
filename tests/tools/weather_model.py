"""A checkpoint that reasons and calls `weather`, and then answers, for the scripts that check clients."""

from pathlib import Path
from typing import Any

import tokenizers
import torch
import transformers

# The prompt ends in "!" only if both the call and its result have come back intact.
TEMPLATE = """{{ tools | tojson }}{% for m in messages %}<|im_start|>{{ m.content }}<|im_end|>{% endfor -%}
{% if messages[-1].role == 'tool' and messages[-1].content == '21 C'
      and messages[-2].tool_calls[0].function.arguments == {'city': 'Paris', 'days': 3} %}!{% else %}?{% endif -%}
{# The format of replies: <think>, <tool_call> #}"""
SCRIPTS = [
    [
        *["?", "<think>", "I need", " the weather.", "</think>", "<tool_call>\n<function=weather>\n"],
        *["<parameter=city>\n", "Par", "is", "\n</parameter>\n<parameter=days>\n", "3", "\n</parameter>\n"],
        *["</function>\n</tool_call>", "<|im_end|>"],
    ],
    ["!", "It is", " warm.", "<|im_end|>"],
]


def write_scripted_model(folder: Path) -> None:
    """A Llama whose blocks add nothing, so that each piece of a script is followed by the next."""
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE({c: i for i, c in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    tokenizer.add_special_tokens(["<|im_start|>", "<|im_end|>"])
    tokenizer.add_tokens([piece for script in SCRIPTS for piece in script if len(piece) > 1 and piece != "<|im_end|>"])
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "chat_template.jinja").write_text(TEMPLATE)

    width = 320
    sizes: dict[str, Any] = {"vocab_size": width, "hidden_size": width, "intermediate_size": 64}
    config = transformers.LlamaConfig(**sizes, num_hidden_layers=1, num_attention_heads=5)
    model = transformers.LlamaForCausalLM(config).requires_grad_(False)
    for name, weight in model.named_parameters():
        weight.fill_(1 if "norm" in name else 0)
    model.model.embed_tokens.weight.copy_(torch.eye(width))
    for script in SCRIPTS:
        ids = [tokenizer.token_to_id(piece) for piece in script]
        model.lm_head.weight[ids[1:], ids[:-1]] = 1
    model.save_pretrained(folder)
