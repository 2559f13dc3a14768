"""Putting questions to a model: replies are checked, retried with the reason, and cached."""

import hashlib
import inspect
import json
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

from pydantic import ValidationError

from oacbm_mm.errors import UserError
from oacbm_mm.io.storage import PathLike, cache_root, write_text

from ..text import log
from .llm import LLM, Message, Reply, Schema

T = TypeVar("T")
_CACHE_VERSION = 1


@dataclass(frozen=True)
class Question(Generic[T]):
    """`read` turns the reply's JSON into the answer, or raises ValueError with the reason.

    `schema` is that JSON's form, for a model that can be held to one.
    """

    about: str
    messages: list[Message]
    read: Callable[[Any], T]
    schema: Schema


class Asker:
    """Keeps one file for each question. A failure is kept for replay, and otherwise asked again.

    Attributes:
        skipped: Gathers what each question that had no usable reply was about.
    """

    def __init__(
        self, llm: LLM, cache: PathLike | None = None, attempts: int = 3, replay: bool = False
    ) -> None:
        self.llm, self.attempts, self.replay = llm, attempts, replay
        self.cache = Path(cache) if cache else cache_root() / "drafts"
        self.skipped: list[str] = []

    def ask_all(self, questions: Sequence[Question[T]], title: str) -> list[T | None]:
        """Return the answers in order, with None, and a warning, where no reply was usable."""
        answers: list[T | None] = []
        with ThreadPoolExecutor(self.llm.workers) as pool:
            # A lone worker stays on this thread, where Ctrl-C stops it at once.
            mapper: Any = pool.map if self.llm.workers > 1 else map
            results = zip(questions, mapper(self._ask, questions), strict=True)
            try:
                for done, (question, (answer, problem)) in enumerate(results, 1):
                    answers.append(answer)
                    if problem:
                        log.warning(f"No usable reply on {question.about}: {problem}")
                        self.skipped.append(question.about)
                    if done % (len(questions) // 50 + 1) == 0 or done == len(questions):
                        print(f"{title}: {done}/{len(questions)}", file=sys.stderr, flush=True)
            finally:
                pool.shutdown(cancel_futures=True)
        return answers

    def _ask(self, question: Question[T]) -> tuple[T | None, str]:
        key = json.dumps([_CACHE_VERSION, self.llm.identity, question.messages])
        file = self.cache / f"{hashlib.sha256(key.encode()).hexdigest()[:32]}.json"
        with suppress(OSError, ValueError, LookupError, TypeError):  # Missing, or damaged.
            last = json.loads(file.read_bytes())["attempts"][-1]
            if not last["problem"]:
                return _read(question, last["reply"]), ""
            if self.replay:
                return None, last["problem"]
        if self.replay:
            raise UserError(
                f"{self.cache} has no reply on {question.about}. Use the inputs and model of the "
                "first run, or leave out --replay."
            )
        answer, attempts = self._converse(question)
        entry = {"version": _CACHE_VERSION, "messages": question.messages, "attempts": attempts}
        write_text(file, json.dumps(entry, indent=1))
        return answer, attempts[-1]["problem"]

    def _converse(self, question: Question[T]) -> tuple[T | None, list[dict[str, str]]]:
        messages = list(question.messages)
        attempts: list[dict[str, str]] = []
        for _ in range(self.attempts):
            reply = self._chat(messages, question.schema)
            try:
                answer = _read(question, reply.text)
            except ValueError as error:
                problem = advice = _reason(error)
                if reply.cut_off:
                    problem = "it was cut off at the token limit (--llm-max-tokens)"
                    advice = "it was cut off, so keep it shorter"
            else:
                return answer, [*attempts, {"reply": reply.text, "problem": ""}]
            attempts.append({"reply": reply.text, "problem": problem})
            retry = f"That reply cannot be used: {advice}. Answer again, with the JSON only."
            messages += [
                {"role": "assistant", "content": reply.text[:4000] or "(nothing)"},
                {"role": "user", "content": retry},
            ]
        return None, attempts

    def _chat(self, messages: list[Message], schema: Schema) -> Reply:
        chat: Callable[..., Reply] = self.llm.chat
        takes_schema = "schema" in inspect.signature(chat).parameters
        return chat(messages, schema=schema) if takes_schema else chat(messages)


def _read(question: Question[T], text: str) -> T:
    """Read the first JSON object, wherever a code fence, prose or reasoning has put it."""
    answer = text.rpartition("</think>")[2].partition("<think>")[0]
    if "{" not in answer:
        raise ValueError("it holds no JSON object")
    try:
        value, _ = json.JSONDecoder().raw_decode(answer, answer.index("{"))
    except (json.JSONDecodeError, RecursionError) as error:
        raise ValueError(f"it is not valid JSON ({error})") from None
    return question.read(value)


def _reason(error: ValueError) -> str:
    if isinstance(error, ValidationError):
        found = (f"{'.'.join(map(str, item['loc']))}: {item['msg']}" for item in error.errors()[:3])
        return " ".join("; ".join(found).split())[:400]
    return str(error)[:400]
