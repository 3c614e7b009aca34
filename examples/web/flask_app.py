"""An app factory with a limited blueprint: gunicorn -w 4 'flask_app:create_app()'"""

from flask import Blueprint, Flask

from tidegate.adapters.flask import Limiter

limiter = Limiter(default_limits=["1000/hour"])
api = Blueprint("api", __name__)


@api.get("/search")
@limiter.limit("3/minute")
def search() -> dict[str, list[str]]:
    return {"results": []}


@api.get("/health")
@limiter.exempt
def health() -> str:
    return "ok"


def create_app() -> Flask:
    app = Flask(__name__)
    limiter.init_app(app)
    app.register_blueprint(api)
    return app
