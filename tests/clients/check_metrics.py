"""Checks /metrics with the parsers of Prometheus's own Python client.

    pip install -r tests/clients/requirements.txt
    python tests/clients/check_metrics.py build/kerf

Its OpenMetrics parser is the strict one, which checks each histogram's buckets, so the text goes through that too.
"""

import json
import re
import sys
import urllib.request

from prometheus_client.openmetrics import parser as strict_parser
from prometheus_client.parser import text_string_to_metric_families
from scripted_model import serving_script

NAME = 'a "model"\\with\nodd {characters}, é'


def main() -> None:
    [kerf] = sys.argv[1:]
    with serving_script(kerf, ["one", " two"], ["three"], "--served-model-name", NAME, "--ctx", "512") as server:
        body = json.dumps({"messages": [{"role": "user", "content": "Hi"}], "n": 2}).encode()
        with urllib.request.urlopen(f"{server.url}/v1/chat/completions", body) as response:
            usage = json.load(response)["usage"]
        with urllib.request.urlopen(f"{server.url}/metrics") as response:
            assert response.headers["Content-Type"].startswith("text/plain; version=0.0.4")
            text = response.read().decode()

    families = list(text_string_to_metric_families(text))
    for family in families:
        assert family.type in ("gauge", "counter", "histogram") and family.documentation and family.samples, family
        assert all(sample.labels["model_name"] == NAME for sample in family.samples), family
    values = {sample.name: sample.value for family in families for sample in family.samples}
    assert values["vllm:generation_tokens_total"] == usage["completion_tokens"] > 0
    assert values["vllm:time_to_first_token_seconds_count"] == 2

    # OpenMetrics names a counter's family without its suffix, and marks the end.
    strict = re.sub(r"^(# \w+ \S+)_total ", r"\1 ", text, flags=re.MULTILINE) + "# EOF\n"
    assert len(list(strict_parser.text_string_to_metric_families(strict))) == len(families)
    print(f"prometheus_client: {len(families)} families parsed")


if __name__ == "__main__":
    main()
