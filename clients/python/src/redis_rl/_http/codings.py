"""Replaying a response in a content coding that the retry accepts."""

import gzip
import zlib
from collections.abc import Callable

from .answers import Answer, header_values

_OF_THE_CODED_BODY = (b"content-encoding", b"content-length", b"transfer-encoding")


def _inflate(body: bytes) -> bytes:
    try:
        return zlib.decompress(body)
    except zlib.error:
        # Some servers leave out zlib's header.
        return zlib.decompress(body, -zlib.MAX_WBITS)


_DECODERS: dict[bytes, Callable[[bytes], bytes]] = {b"gzip": gzip.decompress, b"deflate": _inflate}


def _coding(word: bytes) -> bytes:
    name = word.strip().lower()
    return b"gzip" if name == b"x-gzip" else name


def _weight(parameter: bytes) -> float:
    """One that cannot be read counts as 0, since a decoded body suits every client."""
    name, _, value = parameter.partition(b"=")
    try:
        return float(value) if name.strip().lower() == b"q" else 1
    except ValueError:
        return 0


def _accepts(accept_encoding: bytes, coding: bytes) -> bool:
    items = (item.partition(b";") for item in accept_encoding.split(b","))
    weights = {_coding(name): _weight(parameter) for name, _, parameter in items}
    return weights.get(coding, weights.get(b"*", 0)) > 0


def in_an_accepted_coding(answer: Answer, accept_encoding: bytes) -> Answer | None:
    """None if the response would have to be decoded, and cannot be."""
    listed = b",".join(header_values(answer.headers, b"content-encoding")).split(b",")
    codings = [coding for coding in map(_coding, listed) if coding not in (b"", b"identity")]
    if all(_accepts(accept_encoding, coding) for coding in codings):
        return answer
    body = answer.body
    try:
        for coding in reversed(codings):
            body = _DECODERS[coding](body)
    except (KeyError, OSError, EOFError, zlib.error):
        return None
    headers = [header for header in answer.headers if header[0].lower() not in _OF_THE_CODED_BODY]
    return Answer(answer.status, [*headers, (b"content-length", b"%d" % len(body))], body)
