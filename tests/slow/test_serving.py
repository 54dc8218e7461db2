"""OpenAI's own client against `trinet serve`: a chat with SmolLM2, and a crowd on a fleet that has a bad day."""

import json
import subprocess
import sys

import openai

from serve_load import crowd, served

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"


def test_a_chat_with_smollm2_is_audited(tmp_path):
    def audit(saved):
        (path := tmp_path / "reply.json").write_text(saved, "utf-8")
        return subprocess.run([sys.executable, "-m", "trinet", "audit", path, "--model", SMOLLM2]).returncode

    with served("--model", SMOLLM2, "--port", "cpu") as (url, _), openai.OpenAI(base_url=url, api_key="none") as client:
        ask = {"model": SMOLLM2, "temperature": 0, "max_tokens": 40}
        messages = [{"role": "user", "content": "What is the capital of France?"}]
        reply = client.chat.completions.create(messages=messages, **ask)
        assert (reply.choices[0].message.content, reply.choices[0].finish_reason) == (
            "The capital of France is Paris.",
            "stop",
        )
        messages += [reply.choices[0].message, {"role": "user", "content": "And of Italy?"}]
        chunks = list(client.chat.completions.create(messages=messages, stream=True, **ask))
        assert "Rome" in "".join(chunk.choices[0].delta.content or "" for chunk in chunks)
    assert audit(reply.to_json()) == audit(json.dumps([chunk.to_dict() for chunk in chunks])) == 0
    assert audit(reply.to_json().replace("Paris", "Lyon", 1)) == 1


def test_a_crowd_gets_no_wrong_token_from_a_fleet_that_loses_a_node_and_meets_a_lie():
    outcomes, states, memory = crowd(2000, 32)
    assert set(outcomes) == {"right", "left", "refused", "check_failed"}
    assert outcomes["check_failed"] <= 16 and outcomes["right"] > 1400
    assert states == ["unreachable", "failed", "ok"]
    assert memory[-1] < 1.1 * memory[0]
