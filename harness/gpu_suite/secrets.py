"""Keep the values of secret environment variables out of everything that a run writes.

Masking has two ways to go wrong. It can miss a secret, because pytest rarely prints one whole: it
cuts long strings with ``...`` and skips the common part of a diff. And it can ruin ordinary text,
because a name such as ``USE_AUTH`` holds ``1`` and a test database's password is ``postgres``.
"""

import os
import re
from collections.abc import Iterator, Mapping
from typing import Any, TypeVar, cast
from urllib.parse import quote, unquote

T = TypeVar("T")
Span = tuple[int, int]

MASK = "***"

_WORDS = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_SECRET_NAME = re.compile(
    r"SECRET|PASSW(OR)?D|PASSPHRASE|PASSCODE|CREDENTIAL|WEBHOOK|CONNECTION STRING|TOKEN\b"
    r"|(API|ACCESS|PRIVATE|LICENSE|AUTH|APP|SSH|MASTER)KEY|(SSH|DB|PG)PASS\b|\w PWD\b"
    r"|\b(KEYS?|TOKENS|PASS|PW|PAT|O?AUTH|AUTHORIZATION|CREDS?|COOKIES?|DSN|JWT|BEARER|SALT)\b"
)
_COUNT_NAME = re.compile(r"\b(MAX|MIN|NUM|N)\b.* TOKENS\b")
# The last word can say that a variable only points at a secret, or describes how it is used.
_ABOUT_A_SECRET = re.compile(
    r"\b(FILE|PATH|DIR|SOCK|TYPE|METHOD|MODE|BACKEND|PROVIDER|USER|USERNAME|NAME|HOST)$"
)
_PLACEHOLDER = re.compile(
    r"true|false|none|null|enabled?|disabled?|default|required|optional|always|unknown"
    r"|test(ing)?|dummy|example|changeme|password|passwd|secret|postgres|localhost|pytest|python"
    r"|[\d.]{1,7}|(?P<one>.)(?P=one)*|\$?\{.{0,40}\}|<.{0,40}>|\$[A-Z_]+",
    re.IGNORECASE,
)
_URL_PASSWORD = re.compile(r"://[^\s/:@'\"]{0,256}:([^\s/'\"]{1,2048})@(?=[\w\[])")
_URL_TOKEN = re.compile(r"://([\w.~%+=-]{20,2048})(?::[\w-]{0,20})?@(?=[\w\[])")
_PARAMETER = re.compile(
    r"(?:[?&; ]|^)[\w-]{0,30}(?:token|secret|password|pwd|key|signature|sig)=([^\s&;#'\"]+)",
    re.IGNORECASE,
)
_IN_A_TEST_ID = re.compile(r"::\w+\[[^\]\n]*$")
_ELLIPSIS = re.compile(r"\.\.\.+")
_PROSE = re.compile(r"[\W_]*(?:(?:[A-Z]?[a-z]+|[A-Z]+|\d{1,4})(?:[\W_]+|$))*")

_SHORTEST = 5  # a shorter value turns up by chance
_BLOCK = 4
_BLOCKS = re.compile(f".{{{_BLOCK}}}", re.DOTALL)
_SHORTEST_PIECE = 2 * _BLOCK  # long enough to cover a whole block wherever it starts
_SHORTEST_PROSE_PIECE = 20  # "database" is part of many passwords, and of many messages


def _words(name: str) -> str:
    return " ".join(_WORDS.findall(name)).upper()


def looks_secret(name: str) -> bool:
    """Judge by whole words, so that ``TOKENIZERS_PARALLELISM`` and ``GIT_AUTHOR_NAME`` are not."""
    words = _words(name)
    return bool(_SECRET_NAME.search(words)) and not _COUNT_NAME.search(words)


def _is_trivial(value: str) -> bool:
    return len(value) < _SHORTEST or bool(_PLACEHOLDER.fullmatch(value))


def _only_describes(name: str, value: str) -> bool:
    plain = "/" in value or len(value) < _SHORTEST_PROSE_PIECE
    return plain and bool(_ABOUT_A_SECRET.search(_words(name)))


def _is_path(value: str) -> bool:
    """A key in base 64 can start with a slash too, so ask the file system."""
    folder = os.path.dirname(value)
    return os.path.isabs(value) and (
        os.path.exists(value) or (folder.strip("/") != "" and os.path.isdir(folder))
    )


def _url_credentials(text: str) -> Iterator[re.Match[str]]:
    if "://" in text:
        yield from _URL_PASSWORD.finditer(text)
        yield from _URL_TOKEN.finditer(text)


class Masker:
    """Replaces secrets, and the recognisable pieces of them, with ``***``."""

    def __init__(self, environ: Mapping[str, str]) -> None:
        self._seen: set[tuple[str, str]] = set()
        self._secrets: set[str] = set()
        self._short: list[str] = []
        self._logins: set[str] = set()  # "://user:password@", masked however weak the password
        self._places: dict[str, list[tuple[str, int]]] = {}  # block -> (secret, offset)
        self.learn(environ)

    def learn(self, environ: Mapping[str, str]) -> None:
        """Add the secrets of another environment. Earlier ones stay secret."""
        for name, value in list(environ.items()):
            if (name, value) in self._seen:
                continue
            self._seen.add((name, value))
            value = value.strip()
            inner = [*_url_credentials(value), *_PARAMETER.finditer(value)]
            for match in inner:
                self._logins.add(match[0])
                self._add(match[1])
                self._add(unquote(match[1]))
            if inner and "://" in value:
                continue  # the rest of the URL is a host and a path, which messages need
            if looks_secret(name) and not (_only_describes(name, value) or _is_path(value)):
                self._add(value)

    def _add(self, secret: str) -> None:
        if _is_trivial(secret):
            return
        raw = secret.encode(errors="backslashreplace")
        spellings = {secret, repr(secret)[1:-1], repr(raw)[2:-1], quote(raw, safe="")}
        for spelling in spellings - self._secrets:
            self._secrets.add(spelling)
            if len(spelling) < _SHORTEST_PIECE:
                self._short.append(spelling)
                continue
            for offset in range(len(spelling) - _BLOCK + 1):
                block = spelling[offset : offset + _BLOCK]
                self._places.setdefault(block, []).append((spelling, offset))

    def __call__(self, text: str) -> str:
        spans = list(self._in_urls(text)) if "://" in text else []
        for secret in self._short:
            if secret in text:
                word = rf"(?<![^\W_]){re.escape(secret)}(?![^\W_])"
                spans += (match.span() for match in re.finditer(word, text))
        if self._places:
            if not self._places.keys().isdisjoint(_BLOCKS.findall(text)):
                spans += self._pieces(text)
            if "..." in text:
                spans += self._stumps(text)
        return _blank(text, spans) if spans else text

    def deep(self, data: T) -> T:
        """A copy of nested dicts, lists and tuples, with every string value masked."""
        value: Any = data
        if isinstance(value, str):
            value = self(value)
        elif isinstance(value, dict):
            value = {key: self.deep(item) for key, item in value.items()}
        elif isinstance(value, list):
            value = [self.deep(item) for item in value]
        elif isinstance(value, tuple):
            value = tuple(self.deep(item) for item in value)
        return cast(T, value)

    def _in_urls(self, text: str) -> Iterator[Span]:
        """A made-up URL in a test's id stays, or the id would no longer select the test."""
        for match in _url_credentials(text):
            lead = text[max(0, match.start() - 200) : match.start()]
            if match[0] in self._logins or not (
                _is_trivial(match[1]) or _IN_A_TEST_ID.search(lead)
            ):
                yield match.span(1)

    def _pieces(self, text: str) -> Iterator[Span]:
        """Look up the text block by block, so that the cost does not grow with the secrets."""
        done = 0
        for index, block in enumerate(_BLOCKS.findall(text)):
            at = index * _BLOCK
            if block not in self._places or at + _BLOCK <= done:
                continue
            for secret, offset in self._places[block]:
                start, end = _common_span(text, at, secret, offset)
                if end - start >= _SHORTEST_PIECE and _gives_away(text[start:end], secret):
                    done = max(done, end)
                    yield start, end

    def _stumps(self, text: str) -> Iterator[Span]:
        """The start of a secret just before ``...``, and its end just after."""
        for match in _ELLIPSIS.finditer(text):
            left, right = match.span()
            for secret, offset in self._places.get(text[max(0, left - _BLOCK) : left], ()):
                if text.endswith(secret[: offset + _BLOCK], 0, left):
                    yield left - offset - _BLOCK, left
            for secret, offset in self._places.get(text[right : right + _BLOCK], ()):
                if text.startswith(secret[offset:], right):
                    yield right, right + len(secret) - offset


def _common_span(text: str, at: int, secret: str, offset: int) -> Span:
    """Widen a block that the text and the secret share, as far as they agree."""
    shift = at - offset
    start, end = at, at + _BLOCK
    first, last = max(0, shift), min(len(text), shift + len(secret))
    while start > first and text[start - 1] == secret[start - 1 - shift]:
        start -= 1
    while end < last and text[end] == secret[end - shift]:
        end += 1
    return start, end


def _gives_away(piece: str, secret: str) -> bool:
    return piece == secret or len(piece) >= _SHORTEST_PROSE_PIECE or not _PROSE.fullmatch(piece)


def _blank(text: str, spans: list[Span]) -> str:
    parts: list[str] = []
    done = 0
    for start, end in sorted(spans):
        if start > done or not parts:
            parts += text[done:start], MASK
        done = max(done, end)
    return "".join(parts) + text[done:]
