"""What tells a retry from another request under the same Idempotency-Key."""

import email.message
import hashlib


def fingerprint_of(query_string: bytes, content_type: bytes, body: bytes) -> bytes:
    query = hashlib.sha256(query_string).digest()
    if not (boundary := _multipart_boundary(content_type)):
        return query + hashlib.sha256(body).digest()
    return query + hashlib.sha256(_without_boundary(body, boundary)).digest() + b"multipart"


def _multipart_boundary(content_type: bytes) -> bytes:
    if not content_type.lstrip().lower().startswith(b"multipart/"):
        return b""
    parsed = email.message.Message()
    parsed["content-type"] = content_type.decode("latin-1")
    return parsed.get_boundary("").encode("latin-1", "replace")


def _without_boundary(body: bytes, boundary: bytes) -> bytes:
    """Clients choose a new boundary for each try. A marker that no content can imitate takes its place."""
    escaped = b"\r\n" + body.replace(b"\0", b"\0\1")
    delimiter = b"\r\n--" + boundary
    return escaped.replace(delimiter + b"\r\n", b"\0\2").replace(delimiter + b"--", b"\0\3")
