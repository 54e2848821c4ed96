"""What the ASGI middleware, the WSGI middleware and the error handlers share. It knows neither protocol."""
