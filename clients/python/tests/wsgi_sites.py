"""One site in Flask and in Django, for gunicorn to serve. Its views count their runs in Redis."""

import os

import django.conf
import django.core.wsgi
import django.http
import django.urls
import flask
import redis

from redis_rl import RL, rules
from redis_rl.wsgi import IdempotencyMiddleware, RateLimitMiddleware

client = redis.Redis.from_url(os.environ["REDIS_URL"], socket_timeout=None)
rl = RL(client, when_down="refuse")
urlpatterns = []


def chunks(name):
    yield b"x" * 600
    if name == "stream":
        client.blpop("go on", 60)
    if name == "broken":
        raise KeyError
    # Enough to make the server notice a client that has gone.
    yield from [b"x" * 600] * {"large": 2, "stream": 1_000}.get(name, 0)


def handle(name, body):
    """Gives the body or its chunks, and the status."""
    runs = client.hincrby("runs", name)
    if name == "raises" and runs == 1:
        raise KeyError
    if name == "slow":
        client.blpop("go on", 60)
    if name in ("large", "broken", "stream"):
        return chunks(name), 200
    return body, int(name[4:]) if name.startswith("says") else 201


def rules_of(environ):
    return {
        "/limited": {"rate": rules.fixed(2, "1h")},
        "/stream": {"slots": rules.lock("1h")},
        "/slot": {"slots": rules.lock("1h")},
        "/broken": {"slots": rules.lock("1h")},
    }.get(environ["PATH_INFO"], {})


def guarded(app):
    app = IdempotencyMiddleware(
        app,
        rl,
        lambda environ: environ.get("HTTP_USER", "ann"),
        max_request_bytes=100,
        max_response_bytes=1_000,
    )
    return RateLimitMiddleware(app, rl, rules_of, ietf_fields=True)


def in_flask():
    app = flask.Flask(__name__)

    @app.route("/<name>", methods=["GET", "POST"])
    def view(name):
        response = flask.make_response(*handle(name, flask.request.get_data()))
        response.set_cookie("a", "1")
        response.set_cookie("b", "2")
        return response

    app.wsgi_app = guarded(app.wsgi_app)
    return app


def in_django():
    def view(request, name):
        body, status = handle(name, request.body)
        kind = django.http.HttpResponse if isinstance(body, bytes) else django.http.StreamingHttpResponse
        response = kind(body, status=status)
        response.set_cookie("a", "1")
        response.set_cookie("b", "2")
        return response

    django.conf.settings.configure(ROOT_URLCONF=__name__, ALLOWED_HOSTS=["*"], SECRET_KEY="test")
    urlpatterns.append(django.urls.path("<name>", view))
    return guarded(django.core.wsgi.get_wsgi_application())
