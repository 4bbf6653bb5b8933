"""Ask a language model behind OpenAI's interface which labels hold. Each answer is stored, and paid for once."""

import json
import logging
import os
import time
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

from pipeline.environment import require_extra
from pipeline.messages import counted, without_password
from pipeline.models.prompts import (
    TaskTypes,
    label_request,
    labels_by_code,
    name_request,
    parse_answer,
    parse_name,
    types_of,
)
from pipeline.progress import Progress
from pipeline.storage.errors import reading_from, writing_to
from pipeline.storage.path import StoragePath
from tars_model import InputError, Label, TarsError
from tars_model.errors import first_line
from tars_model.fingerprints import fingerprint_json

PREFIX = "openai:"
PARAMETERS_VARIABLE = "TARS_OPENAI_PARAMETERS"
CALLS_AT_ONCE = 8
# The client waits as long as the server asks, or else longer each time.
RETRIES = 8
TIMEOUT_SECONDS = 120
# A server that counts fewer tokens than this allows has cut the prompt. English has about four characters in a token.
MOST_CHARACTERS_PER_TOKEN = 6
# A shorter key is a placeholder, and hiding it would garble messages.
SHORTEST_SECRET = 8
_REFUSED_TEXT_STATUSES = (400, 413, 422)
_RETRIED_STATUSES = (408, 409, 429, *range(500, 600))
log = logging.getLogger("tars")


class Reply(NamedTuple):
    """The model's answer about one text, and the time that it took."""

    # None where the server refused this text, or its reply was not a list of the labels that it was offered.
    ids: list[str] | None
    seconds: float


@dataclass(frozen=True)
class LanguageModel:
    """A model on the server that OPENAI_BASE_URL names."""

    name: str
    multi_label: bool

    def __post_init__(self) -> None:
        require_extra("openai", "openai", f"--teacher {self}")
        if not self.name:
            raise InputError(f"--teacher {self} names no model. Write {PREFIX}MODEL.")
        if not os.environ.get("OPENAI_API_KEY"):
            raise InputError(f"--teacher {self} needs OPENAI_API_KEY. Set it, to any value for a server that has none.")

    def __str__(self) -> str:
        return PREFIX + self.name

    @property
    def parameters(self) -> dict[str, Any]:
        """Return the parameters that the user adds to every request."""
        try:
            return {**json.loads(os.environ.get(PARAMETERS_VARIABLE) or "{}")}
        except (ValueError, TypeError):
            raise InputError(f'{PARAMETERS_VARIABLE} must be a JSON object, such as {{"seed": 1}}.') from None

    def ask(self, texts: Sequence[str], offered: Sequence[Sequence[Label]], store: StoragePath) -> list[Reply]:
        """Return a reply for each text, chosen from its `offered` labels. Answers in `store` are not asked again."""
        with writing_to(store):
            store.make()
        with self._session() as session:
            replies = session.ask_all(texts, offered, store)
        session.report(len(replies), store)
        return replies

    def name_groups(self, phrases: Sequence[Sequence[str]], texts: Sequence[Sequence[str]]) -> list[str | None]:
        """Return a name for each group, or None where the reply is unusable. It may quote a text, so is not stored."""
        with self._session() as session, ThreadPoolExecutor(CALLS_AT_ONCE) as threads:
            log.info("Asking %s at %s to name %s.", self.name, session.server, counted(len(texts), "group"))
            names = list(threads.map(session.name_group, phrases, texts))
        if session.problems:
            unnamed = counted(len(session.problems), "group")
            log.warning("%s gave no usable name for %s, so a phrase stands in. %s", self, unnamed, session.problems[0])
        return names

    @contextmanager
    def _session(self) -> Iterator["_Session"]:
        """Connect to the server, and explain its errors."""
        import openai

        with openai.OpenAI(max_retries=RETRIES, timeout=TIMEOUT_SECONDS) as client:
            session = _Session(self, client)
            try:
                yield session
            except openai.OpenAIError as error:
                if isinstance(error, openai.APIStatusError) and error.status_code not in _RETRIED_STATUSES:
                    raise InputError(
                        f"{session.server} refused {self.name}: {_cause(error)} "
                        "Check the model's name, OPENAI_BASE_URL and OPENAI_API_KEY."
                    ) from error
                raise TarsError(
                    f"{session.server} failed after {RETRIES} retries: {_cause(error)} "
                    "The answers so far are kept: run the same command to carry on."
                ) from error


class _Session:
    """One round of questions to a server, with a tally of its tokens and problems."""

    def __init__(self, model: LanguageModel, client: Any) -> None:
        self.model = model
        self.client = client
        self.server = without_password(str(client.base_url))
        self.takes_temperature = True
        # Threads append to these lists.
        self.tokens: list[int] = []
        self.problems: list[str] = []
        self.cut_prompts: list[int] = []

    def ask_all(self, texts: Sequence[str], offered: Sequence[Sequence[Label]], store: StoragePath) -> list[Reply]:
        """Ask about a few texts, and then about the rest unless no reply was usable."""
        log.info("Asking %s at %s about %s.", self.model.name, self.server, counted(len(texts), "text"))
        ask = partial(self._reply, store, types_of(chain.from_iterable(offered), self.model.multi_label))
        replies = []
        # When a call fails, `map` cancels those that have not started.
        with ThreadPoolExecutor(CALLS_AT_ONCE) as threads, Progress("answers", len(texts)) as progress:
            for rows in (slice(CALLS_AT_ONCE), slice(CALLS_AT_ONCE, None)):
                for reply in threads.map(ask, texts[rows], offered[rows]):
                    replies.append(reply)
                    progress.advance(1)
                if len(self.problems) == len(replies):
                    break
        return replies

    def name_group(self, phrases: Sequence[str], texts: Sequence[str]) -> str | None:
        """Ask for the name of the group that has these phrases and typical texts."""
        request = {"temperature": 0, **name_request(phrases, texts), **self.model.parameters}
        try:
            return parse_name(self._complete(request))
        except ValueError as problem:
            self.problems.append(_cause(problem))
            return None

    def report(self, asked: int, store: StoragePath) -> None:
        """Log the tokens used and any problems, and fail if most of the replies were unusable."""
        if self.tokens:
            log.info("%s used %s.", self.model, counted(sum(self.tokens), "token"))
        if self.cut_prompts:
            log.warning(
                f"{self.server} seems to have cut {counted(len(self.cut_prompts), 'prompt')} short, at "
                f"{max(self.cut_prompts):,} tokens, so their answers are in doubt. Offer fewer labels with "
                f"--shortlist, or raise the server's context length and delete {store}."
            )
        if not self.problems:
            return
        summary = f"{self.model} gave no usable answer for {len(self.problems):,} of {counted(asked, 'text')}."
        if 2 * len(self.problems) > asked:
            raise TarsError(f"{summary} {self.problems[0]} Check the server, the model and {PARAMETERS_VARIABLE}.")
        log.warning("%s They are left out. %s", summary, self.problems[0])

    def _reply(self, store: StoragePath, types: TaskTypes, text: str, labels: Sequence[Label]) -> Reply:
        """Return the stored answer, or ask for one. Only the ids are stored, since a reply may quote its text."""
        choices = labels_by_code(labels)
        request = {"temperature": 0, **label_request(text, choices, types), **self.model.parameters}
        file = store / f"{fingerprint_json([self.server, self.model.name, request])}.json"
        with reading_from(file):
            stored = file.read_json()
        if stored is None:
            began = time.monotonic()
            try:
                completion = self._complete(request)
                self.tokens.append(getattr(completion.usage, "total_tokens", None) or 0)
                ids = parse_answer(completion, choices, types)
            except ValueError as problem:
                self.problems.append(_cause(problem))
                return Reply(None, time.monotonic() - began)
            tokens = getattr(completion.usage, "prompt_tokens", None)
            stored = {"ids": ids, "seconds": time.monotonic() - began, "prompt_tokens": tokens}
            with writing_to(file):
                file.write_json(stored)
        characters = sum(len(message["content"]) for message in request["messages"])
        if stored["prompt_tokens"] and characters > MOST_CHARACTERS_PER_TOKEN * stored["prompt_tokens"]:
            self.cut_prompts.append(stored["prompt_tokens"])
        return Reply(stored["ids"], stored["seconds"])

    def _complete(self, request: Mapping[str, Any]) -> Any:
        """Send one request, and raise ValueError where the server refuses it for its content."""
        import openai

        body = {key: value for key, value in request.items() if key != "temperature" or self.takes_temperature}
        try:
            completion = self.client.chat.completions.create(model=self.model.name, messages=[], extra_body=body)
        except openai.APIStatusError as error:
            if error.status_code not in _REFUSED_TEXT_STATUSES:
                raise
            if "temperature" in body and "temperature" in str(error):  # reasoning models take none
                self.takes_temperature = False
                return self._complete(request)
            raise ValueError(f"The server said: {error}") from error
        if not getattr(completion, "choices", None):
            raise ValueError("A reply was not a chat completion")
        return completion


def _cause(error: Exception) -> str:
    """Return an error's first line as a sentence, without the API key, which a server may quote."""
    line = first_line(error)
    if len(key := os.environ["OPENAI_API_KEY"]) >= SHORTEST_SECRET:
        line = line.replace(key, "...")
    return line[:300].rstrip(".") + "."
