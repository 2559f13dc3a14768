"""Language models: one behind an OpenAI-compatible server, or one run by transformers."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Protocol
from urllib.parse import urlsplit

from oacbm_mm.errors import UserError

Message = dict[str, str]
Schema = dict[str, Any]

_GROWTH, _MOST_GROWTH = 4, 16
_FORMATS = ("json_schema", "json_object", "")
_REFUSALS = (400, 422, 500, 501)  # How servers answer a `response_format` that they lack.
_NO_QUOTA = "insufficient_quota"


class Reply(NamedTuple):
    text: str
    cut_off: bool = False


class LLM(Protocol):
    """What drafting needs of a model. A `chat` that takes `schema` is given the reply's.

    Attributes:
        identity: Tells this model's cached replies from another's. Only its hash is stored.
        workers: How many calls of `chat` may run at once.
    """

    identity: str
    workers: int

    def chat(self, messages: Sequence[Message]) -> Reply: ...


class ServerLLM:
    """A chat model on a server. The `openai` client waits out rate limits and passing faults.

    Args:
        url: The root of an OpenAI-compatible API, usually ending in /v1.
        model: The model's name on that server.
        key: The API key, if the server needs one.
        max_tokens: The first budget for a reply and its reasoning. Cut replies raise it to at
            most 16 times this.
        timeout: The seconds to wait for one reply.
        retries: How often a failed request is sent again.
        workers: How many requests may run at once.
    """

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
        self._budget, self._most_tokens = max_tokens, _MOST_GROWTH * max_tokens
        self._refused: set[str] = set()  # Options and formats that the server does not take.
        self.identity = f"{self._shown} {model}"
        self.workers = workers

    @cached_property
    def _client(self) -> Any:
        from openai import DefaultHttpxClient, OpenAI

        return OpenAI(
            base_url=self._url,
            # With an empty key the client looks for OPENAI_API_KEY, which may be another host's.
            api_key=self._key or "none",
            timeout=self._timeout,
            max_retries=self._retries,
            http_client=DefaultHttpxClient(event_hooks={"response": [_stop_without_quota]}),
        )

    def chat(self, messages: Sequence[Message], schema: Schema | None = None) -> Reply:
        """Ask for a reply in the form of `schema`, again with more tokens while it is cut off."""
        import openai

        budget, reply = self._budget, None
        while True:
            options = self._options(budget, schema)
            try:
                reply = self._complete(messages, options)
            except openai.APIError as error:
                too_much = isinstance(error, openai.BadRequestError | openai.APITimeoutError)
                if reply and too_much:  # The raised budget is more than the server can give.
                    self._most_tokens = self._budget
                    return reply
                if not (refused := _refused_option(error, options)):
                    raise self._as_user_error(error) from None
                self._refused.add(refused)
                continue
            self._budget = max(self._budget, budget)
            if not reply.cut_off or budget >= self._most_tokens:
                return reply
            budget = min(_GROWTH * budget, self._most_tokens)

    def _options(self, budget: int, schema: Schema | None) -> dict[str, Any]:
        """Ask for all that was not refused. Reasoning models refuse the first two options."""
        limit = "max_completion_tokens" if "max_tokens" in self._refused else "max_tokens"
        if limit in self._refused and limit != "max_tokens":
            raise UserError(f"{self._shown} refuses {budget} tokens. Lower --llm-max-tokens.")
        options: dict[str, Any] = {limit: budget}
        if "temperature" not in self._refused:
            options["temperature"] = 0
        if schema and (kind := next(name for name in _FORMATS if name not in self._refused)):
            strict = {kind: {"name": "answer", "strict": True, "schema": schema}}
            options["response_format"] = {"type": kind, **(strict if kind == "json_schema" else {})}
        return options

    def _complete(self, messages: Sequence[Message], options: dict[str, Any]) -> Reply:
        import openai

        try:
            completion = self._client.chat.completions.create(
                model=self._model, messages=messages, **options
            )
            choice = completion.choices[0]
            return Reply(
                self._redact(choice.message.content or ""), choice.finish_reason == "length"
            )
        except openai.BadRequestError as error:
            if "output limit was reached" in error.message:  # OpenAI's other way to cut a reply.
                return Reply("", cut_off=True)
            raise
        except (AttributeError, IndexError, TypeError, ValueError):
            raise UserError(
                f"{self._shown} answered, but not with a chat completion. "
                "Give the root of its API, which usually ends in /v1."
            ) from None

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
        if _NO_QUOTA in str(getattr(error, "body", "")):
            fix = "The account is out of credit: add some, or put another key in OACBM_LLM_KEY."
        said = " ".join(self._redact(str(error)).split())[:300].rstrip(".")
        return UserError(f"{self._shown}: {said}. {fix} A new run resumes from the cached replies.")


def _stop_without_quota(response: Any) -> None:
    """Tell the client not to retry a spent quota, which has the status of a rate limit."""
    if response.status_code == 429 and _NO_QUOTA.encode() in response.read():
        response.headers["x-should-retry"] = "false"


def _refused_option(error: Any, options: dict[str, Any]) -> str:
    """Name the option or format to do without, if any. Few servers say which is at fault."""
    status = getattr(error, "status_code", 0)
    if status == 400 and error.param in options.keys() - {"response_format"}:
        return str(error.param)
    return options.get("response_format", {}).get("type", "") if status in _REFUSALS else ""


class LocalLLM:
    """A transformers chat model. It decodes greedily and loads on demand.

    Args:
        name: Its name on the Hugging Face hub, or its folder.
        max_tokens: The longest reply.
    """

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
