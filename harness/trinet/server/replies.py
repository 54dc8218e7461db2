"""A reply, whole or in chunks, in OpenAI's shapes. The statement goes in the whole reply, or with the finish reason."""

import secrets
import time
from typing import Any

from trinet.inference.generation import Generation
from trinet.log.signing import SigningKey
from trinet.log.statement import FINISH_REASONS, Statement

Json = dict[str, Any]


class Reply:
    def __init__(self, text: Generation, key: SigningKey) -> None:
        self._text, self._key, self._chat = text, key, text.request.chat
        self._head = {
            "id": f"{'chatcmpl' if self._chat else 'cmpl'}-{secrets.token_hex(12)}",
            "created": int(time.time()),
            "model": text.model.name,
            "system_fingerprint": f"fp_{text.model.weights_sha256[:16]}",
        }

    def whole(self) -> Json:
        text = self._text.text
        said = {"message": {"role": "assistant", "content": text, "refusal": None}} if self._chat else {"text": text}
        return self._with("chat.completion", said, is_last=True) | {"usage": self._usage()}

    def chunk(self, piece: str, is_first: bool = False, is_last: bool = False) -> Json:
        delta = ({"role": "assistant"} if is_first else {}) | ({} if is_last else {"content": piece})
        return self._with("chat.completion.chunk", {"delta": delta} if self._chat else {"text": piece}, is_last)

    def usage_chunk(self) -> Json:
        return self.chunk("") | {"choices": [], "usage": self._usage()}

    def _with(self, chat_object: str, said: Json, is_last: bool) -> Json:
        reason = FINISH_REASONS[self._text.ended_by or ""] if is_last else None
        choices = [{"index": 0, **said, "logprobs": None, "finish_reason": reason}]
        body = {**self._head, "object": chat_object if self._chat else "text_completion", "choices": choices}
        return body | {"statement": Statement.of(self._text, self._key).as_json()} if is_last else body

    def _usage(self) -> Json:
        prompt, new = len(self._text.prompt_tokens), len(self._text.tokens)
        return {"prompt_tokens": prompt, "completion_tokens": new, "total_tokens": prompt + new}
