import os

from flask import Flask

from tidegate.adapters.flask import Limiter


def make_app():
    app = Flask(__name__)
    limiter = app.limiter = Limiter(app)

    @app.get("/pid")
    def pid():
        return str(os.getpid())

    @app.get("/limited")
    @limiter.limit("100/day", name="limited")
    def limited():
        return str(os.getpid())

    @app.get("/address")
    def address():
        return limiter.client_address()

    return app


app, twin = make_app(), make_app()


def both(environ, start_response):
    return (twin if environ["QUERY_STRING"] == "twin" else app)(environ, start_response)
