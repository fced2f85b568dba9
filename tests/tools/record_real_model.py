"""Records what transformers, in f32, makes of SmolLM2-135M-Instruct, in tests/data/real_model.json.

python tests/tools/record_real_model.py "$(build/kerf pull HuggingFaceTB/SmolLM2-135M-Instruct)"
"""

import json
import sys
from pathlib import Path

import torch
import transformers

DATA = Path(__file__).resolve().parents[1] / "data"
PROMPT = "Why is the sky blue?"
REPLY_TOKENS = 48


def main() -> None:
    folder = Path(sys.argv[1])
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)

    text = (DATA / "perplexity.txt").read_text(encoding="utf-8")
    tokens = tokenizer(text, add_special_tokens=False, return_tensors="pt").input_ids
    messages = [{"role": "user", "content": PROMPT}]
    prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_dict=True, return_tensors="pt")
    with torch.inference_mode():
        loss = model(tokens, labels=tokens).loss
        reply = model.generate(**prompt, do_sample=False, max_new_tokens=REPLY_TOKENS)[0, prompt.input_ids.shape[1] :]

    record = {
        "revision": folder.name,
        "transformers": transformers.__version__,
        "perplexity": round(loss.exp().item(), 4),
        "predicted_tokens": tokens.shape[1] - 1,
        "prompt": PROMPT,
        "reply_tokens": REPLY_TOKENS,
        "reply": tokenizer.decode(reply, skip_special_tokens=True),
    }
    (DATA / "real_model.json").write_text(json.dumps(record, indent=2) + "\n")


if __name__ == "__main__":
    main()
