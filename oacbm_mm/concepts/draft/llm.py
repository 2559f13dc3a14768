"""Language models: one behind an OpenAI-compatible server, or one run by transformers."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Protocol
from urllib.parse import urlsplit

from oacbm_mm.errors import UserError

Message = dict[str, str]


class Reply(NamedTuple):
    text: str
    cut_off: bool = False


class LLM(Protocol):
    """What drafting needs of a model.

    Attributes:
        identity: Tells this model's cached replies from another's. Only its hash is stored.
        workers: How many calls of `chat` may run at once.
    """

    identity: str
    workers: int

    def chat(self, messages: Sequence[Message]) -> Reply: ...


class ServerLLM:
    """A chat model on a server. The `openai` client waits out rate limits and passing faults."""

    def __init__(
        self,
        url: str,
        model: str,
        key: str = "",
        *,
        max_tokens: int = 2048,
        timeout: float = 300,
        retries: int = 6,
        workers: int = 4,
    ) -> None:
        self._url = url.rstrip("/").removesuffix("/chat/completions")
        self._shown = _without_login(self._url)
        self._key = key.strip()
        if not (self._key.isascii() and self._key.isprintable()):
            raise UserError("The LLM key holds a line break or a non-ASCII letter. Copy it again.")
        self._model, self._timeout, self._retries = model, timeout, retries
        self._options: dict[str, Any] = {"max_tokens": max_tokens, "temperature": 0}
        self.identity = f"{self._shown} {model}"
        self.workers = workers

    @cached_property
    def _client(self) -> Any:
        from openai import OpenAI

        # An empty key would make the client look for OPENAI_API_KEY, which may be another host's.
        key = self._key or "none"
        return OpenAI(
            base_url=self._url, api_key=key, timeout=self._timeout, max_retries=self._retries
        )

    def chat(self, messages: Sequence[Message]) -> Reply:
        import openai

        options = self._options
        try:
            completion = self._client.chat.completions.create(
                model=self._model, messages=messages, **options
            )
            choice = completion.choices[0]
            text = choice.message.content or ""
            return Reply(self._redact(text), choice.finish_reason == "length")
        except openai.APIError as error:
            if isinstance(error, openai.BadRequestError) and error.param in options:
                return self._chat_without(str(error.param), options, messages)
            raise self._as_user_error(error) from None
        except (AttributeError, IndexError, TypeError, ValueError):
            raise UserError(
                f"{self._shown} answered, but not with a chat completion. "
                "Give the root of its API, which usually ends in /v1."
            ) from None

    def _chat_without(self, name: str, old: dict[str, Any], messages: Sequence[Message]) -> Reply:
        """Retry without an option. Reasoning models refuse `temperature` and `max_tokens`."""
        options = {key: value for key, value in old.items() if key != name}
        if name == "max_tokens":
            options["max_completion_tokens"] = old[name]
        if name == "max_completion_tokens":
            raise UserError(f"{self._shown} refuses {old[name]} tokens. Lower --llm-max-tokens.")
        self._options = options
        return self.chat(messages)

    def _redact(self, text: str) -> str:
        return text.replace(self._key, "***") if len(self._key) >= 8 else text

    def _as_user_error(self, error: Exception) -> UserError:
        status = getattr(error, "status_code", 0)
        fix = {
            0: "Check that the server is running, or raise --llm-timeout.",
            401: "Put a valid key in OACBM_LLM_KEY.",
            403: "Put a valid key in OACBM_LLM_KEY.",
            404: f"Check the model name {self._model!r}, and that the URL ends in /v1.",
            429: "Wait, or lower --llm-workers.",
        }.get(status, "See the server's log.")
        said = " ".join(self._redact(str(error)).split())[:300].rstrip(".")
        return UserError(f"{self._shown}: {said}. {fix} A new run resumes from the cached replies.")


class LocalLLM:
    """A transformers chat model, by hub name or folder. It decodes greedily and loads on demand."""

    def __init__(self, name: str, *, max_tokens: int = 2048) -> None:
        self._name, self._max_tokens = name, max_tokens
        files = sorted(file for file in Path(name).glob("*") if file.is_file())
        stamps = [(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in files]
        self.identity = f"transformers {Path(name).resolve() if files else name} {stamps}"
        self.workers = 1

    @cached_property
    def _loaded(self) -> tuple[Any, Any]:
        tokenizer, model = load_pretrained(self._name, "AutoModelForCausalLM", "--llm-local")
        if not tokenizer.chat_template:
            raise UserError(f"{self._name} has no chat template. Use an instruction-tuned model.")
        return tokenizer, model

    def chat(self, messages: Sequence[Message]) -> Reply:
        tokenizer, model = self._loaded
        prompt = tokenizer.apply_chat_template(
            list(messages), add_generation_prompt=True, tokenize=False, enable_thinking=False
        )
        opening = '{"'  # Every answer is a JSON object; small models need it begun for them.
        inputs = tokenizer(prompt + opening, add_special_tokens=False, return_tensors="pt")
        ids = inputs["input_ids"].to(model.device)
        output = model.generate(
            ids,
            attention_mask=inputs["attention_mask"].to(model.device),
            do_sample=False,
            max_new_tokens=self._max_tokens,
        )[0, ids.shape[1] :]
        text = opening + tokenizer.decode(output, skip_special_tokens=True)
        return Reply(text, len(output) >= self._max_tokens)


def load_pretrained(name: str, auto_class: str, flag: str) -> tuple[Any, Any]:
    """Load the tokenizer and model, on a GPU if there is one. No code from the model is run."""
    import torch
    import transformers

    gpu = torch.cuda.is_available()
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
        model = getattr(transformers, auto_class).from_pretrained(
            name, dtype="auto" if gpu else torch.float32, trust_remote_code=False
        )
    except (OSError, ValueError) as error:
        said = " ".join(str(error).split())[:300]
        raise UserError(
            f"{name} cannot be loaded ({said}). Give {flag} a transformers model's hub name or "
            "folder."
        ) from None
    return tokenizer, model.to("cuda" if gpu else "cpu").eval()


def _without_login(url: str) -> str:
    try:
        split = urlsplit(url)
        valid = split.scheme in ("http", "https") and split.hostname and split.port != 0
    except ValueError:
        valid = False
    if not valid:
        raise UserError("The LLM URL is not valid. Write it as http://HOST:PORT/v1.")
    return f"{split.scheme}://{split.netloc.rpartition('@')[2]}{split.path}"
