import on_flask
import on_starlette
from granian.utils.proxies import wrap_asgi_with_proxy_headers, wrap_wsgi_with_proxy_headers

asgi = wrap_asgi_with_proxy_headers(on_starlette.app, "*")
wsgi = wrap_wsgi_with_proxy_headers(on_flask.app, "*")
