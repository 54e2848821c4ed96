"""One site in each framework, with that framework's usual middleware around a place for ours."""

import asyncio
import hashlib
import threading
from concurrent.futures import ThreadPoolExecutor, wait

import django.conf
import django.core.asgi
import django.core.wsgi
import django.http
import django.urls
import fastapi
import flask
import flask_compress
import flask_cors
from starlette.middleware.base import BaseHTTPMiddleware
from starlette.middleware.cors import CORSMiddleware
from starlette.middleware.gzip import GZipMiddleware
from starlette.middleware.sessions import SessionMiddleware
from werkzeug.middleware.proxy_fix import ProxyFix

ORIGIN = "https://shop.example"
# Long enough for every middleware to compress it.
TEXT = "paid " * 400
urlpatterns = []


class Observer:
    """Notes what handlers and outer middleware see."""

    def __init__(self):
        self.seen, self.uploads = [], []
        self.may_end = threading.Event()
        self.timeout_s = 60

    def handle(self, name, session, headers, form, uploads):
        """Takes the uploads as open files, and gives the body or its chunks."""
        self.uploads += uploads
        files = [hashlib.sha256(upload.read()).hexdigest() for upload in uploads]
        # A signed cookie differs each second.
        self.seen.append((name, session.get("visits"), {**headers, "cookie": "", "Cookie": ""}, form, files))
        session["visits"] = session.get("visits", 0) + 1
        if name == "slow":
            self.may_end.wait(60)
        if name == "raises":
            raise KeyError
        return iter([TEXT] * 3) if name == "stream" else TEXT


def asgi_timeout(app, observer):
    async def wrapped(scope, receive, send):
        running = asyncio.create_task(app(scope, receive, send))
        await asyncio.wait([running], timeout=observer.timeout_s)
        if running.done():
            return running.result()
        # This does not stop a view that runs in a thread.
        running.cancel()
        await fastapi.Response("too slow", 503)(scope, receive, send)

    return wrapped


def wsgi_timeout(app, observer):
    def wrapped(environ, start_response):
        started, pool = [], ThreadPoolExecutor(1)
        running = pool.submit(app, environ, lambda *start: started.extend(start))
        pool.shutdown(wait=False)
        wait([running], observer.timeout_s)
        if not running.done():
            start_response("503 Service Unavailable", [])
            return [b"too slow"]
        start_response(*started)
        return running.result()

    return wrapped


def starlette_middleware(app, observer):
    async def add_a_header(request, call_next):
        response = await call_next(request)
        response.headers["x-route"] = getattr(request.scope.get("route"), "path", "")
        return response

    app = BaseHTTPMiddleware(app, add_a_header)
    app = SessionMiddleware(app, secret_key="test", session_cookie="starlette")
    app = CORSMiddleware(GZipMiddleware(app), allow_origins=[ORIGIN])
    return asgi_timeout(app, observer)


def wsgi_middleware(app, observer):
    def add_a_header(environ, start_response):
        def start(status, headers, *rest):
            return start_response(status, [*headers, ("x-user", environ.get("REMOTE_USER", ""))], *rest)

        return app(environ, start)

    return wsgi_timeout(ProxyFix(add_a_header), observer)


def in_fastapi(observer):
    app = fastapi.FastAPI()

    @app.post("/{name}")
    async def view(name: str, request: fastapi.Request):
        is_form = "form" in request.headers.get("content-type", "")
        async with request.form() as form:
            uploads = [upload.file for upload in form.getlist("file")]
            fields = form.get("to") if is_form else await request.body()
            seen = (name, request.session, dict(request.headers), fields, uploads)
            body = await asyncio.to_thread(observer.handle, *seen)
        kind = fastapi.Response if isinstance(body, str) else fastapi.responses.StreamingResponse
        response = kind(body, 201, media_type="text/html")
        response.set_cookie("a", "1")
        return response

    return app


def in_flask(observer):
    app = flask.Flask(__name__)
    app.secret_key = "test"
    flask_compress.Compress(app)
    flask_cors.CORS(app, origins=[ORIGIN])

    @app.post("/<name>")
    def view(name):
        request = flask.request
        request.environ["REMOTE_USER"] = "ann"
        fields = request.form.get("to") or request.get_data()
        seen = (name, flask.session, dict(request.headers), fields, request.files.getlist("file"))
        response = flask.make_response(observer.handle(*seen), 201)
        response.set_cookie("a", "1")
        return response

    return app


def _set_up_django(observer):
    def view(request, name):
        request.META["REMOTE_USER"] = "ann"
        fields = request.POST.get("to") or request.body
        body = observer.handle(
            name, request.session, dict(request.headers), fields, request.FILES.getlist("file")
        )
        kind = django.http.HttpResponse if isinstance(body, str) else django.http.StreamingHttpResponse
        response = kind(body, status=201)
        response.set_cookie("a", "1")
        return response

    if not django.conf.settings.configured:
        django.conf.settings.configure(
            ROOT_URLCONF=__name__,
            ALLOWED_HOSTS=["*"],
            SECRET_KEY="test",
            SESSION_ENGINE="django.contrib.sessions.backends.signed_cookies",
            CORS_ALLOWED_ORIGINS=[ORIGIN],
            MIDDLEWARE=[
                "django.middleware.gzip.GZipMiddleware",
                "corsheaders.middleware.CorsMiddleware",
                "django.contrib.sessions.middleware.SessionMiddleware",
                "django.middleware.common.CommonMiddleware",
            ],
        )
    urlpatterns[:] = [django.urls.path("<name>", view)]
    django.urls.clear_url_caches()


def in_django(observer):
    _set_up_django(observer)
    return django.core.wsgi.get_wsgi_application()


def in_django_on_asgi(observer):
    _set_up_django(observer)
    return django.core.asgi.get_asgi_application()
