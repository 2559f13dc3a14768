"""The flags and environment variables that choose a language model."""

import argparse
import os
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from oacbm_mm.errors import UserError

if TYPE_CHECKING:
    from oacbm_mm.concepts.draft import LLM


def positive(text: str) -> int:
    """Parse a count of 1 or more, as an argparse type."""
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of 1 or more")
    return int(text)


def add_llm_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group(
        "language model", "A server's key is read from $OACBM_LLM_KEY, and is never written."
    )
    add = group.add_argument
    add("--llm-url", metavar="URL", help="an OpenAI-compatible API, up to /v1 ($OACBM_LLM_URL)")
    add("--llm-model", metavar="NAME", help="the model on that server ($OACBM_LLM_MODEL)")
    add("--llm-local", metavar="MODEL", help="or a transformers model to run ($OACBM_LLM_LOCAL)")
    for flag, default, meaning in (
        (
            "--llm-max-tokens",
            2048,
            "tokens for a reply; a server gets up to 16 times more if cut off",
        ),
        ("--llm-workers", 4, "requests to a server at once"),
        ("--llm-timeout", 300, "seconds to wait for a server's reply"),
    ):
        add(flag, type=positive, default=default, metavar="N", help=f"{meaning} ({default})")


def llm_from_args(args: argparse.Namespace) -> "LLM | None":
    """Build the model named by the flags, or else the environment, without reaching it."""
    env = os.environ.get
    url = args.llm_url or env("OACBM_LLM_URL")
    model = args.llm_model or env("OACBM_LLM_MODEL")
    local = args.llm_local or env("OACBM_LLM_LOCAL")
    if args.llm_local and (args.llm_url or args.llm_model):
        raise UserError("--llm-local runs a model here. Leave out --llm-url and --llm-model.")
    if not (url or model or local):
        return None

    from oacbm_mm.concepts.draft import LocalLLM, ServerLLM

    if local and not (args.llm_url or args.llm_model):
        return LocalLLM(local, max_tokens=args.llm_max_tokens)
    url = url or env("OPENAI_BASE_URL")
    if not url:
        raise UserError(
            f"No server is named for the model {model!r}. Add --llm-url, or use --llm-local to "
            "run a transformers model here."
        )
    if not model:
        raise UserError("The server needs a model name. Add --llm-model NAME.")
    return ServerLLM(
        url,
        model,
        _key_for(url),
        max_tokens=args.llm_max_tokens,
        timeout=args.llm_timeout,
        workers=args.llm_workers,
    )


def _key_for(url: str) -> str:
    """Return `$OACBM_LLM_KEY`, or `$OPENAI_API_KEY` if this is the server that it is meant for."""
    home = os.environ.get("OPENAI_BASE_URL") or "https://api.openai.com/v1"
    try:
        at_home = urlsplit(url)[:2] == urlsplit(home)[:2]
    except ValueError:
        at_home = False
    fallback = os.environ.get("OPENAI_API_KEY", "") if at_home else ""
    return os.environ.get("OACBM_LLM_KEY") or fallback
