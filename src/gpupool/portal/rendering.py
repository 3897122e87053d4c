"""Turns a template into a response. Everything that a template prints is escaped."""

import hashlib
import mimetypes
from importlib.resources import files
from typing import Any

import jinja2
from aiohttp import web

from gpupool import __version__
from gpupool.advice.text import describe_edit
from gpupool.overview.pacing import paced
from gpupool.overview.report import card_name
from gpupool.overview.totals import state_of
from gpupool.portal.drawing import bars, plots, quotas, words

STATIC = {each.name: each.read_bytes() for each in (files("gpupool.portal") / "static").iterdir()}
# In each asset's address, so that a browser may keep it for good.
STATIC_VERSION = hashlib.sha256(b"".join(STATIC[name] for name in sorted(STATIC))).hexdigest()[:12]


def static_route(name: str) -> web.RouteDef:
    async def handle(request: web.Request) -> web.Response:
        # During an upgrade, the page may have come from a replica of another version.
        caching = "private, max-age=31536000" if request.query.get("v") == STATIC_VERSION else "no-store"
        kind = mimetypes.guess_type(name)[0]
        return web.Response(
            body=STATIC[name], content_type=kind, charset="utf-8", headers={"Cache-Control": caching}
        )

    return web.get(f"/static/{name}", handle)


class Renderer:
    def __init__(self, *, has_history: bool) -> None:
        self._environment = environment = jinja2.Environment(
            loader=jinja2.PackageLoader("gpupool.portal"),
            autoescape=True,
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
            auto_reload=False,
        )
        filters = (words.size, words.percent, words.number, words.counted, words.cards_worth, words.duration)
        environment.filters |= {each.__name__: each for each in (*filters, words.age, words.ask)}
        environment.globals |= {
            "bars": bars,
            "words": words,
            "plot": plots.plot,
            "gauges": quotas.gauges,
            "describe_edit": describe_edit,
            "card_name": card_name,
            "card_anchor": lambda place: card_name(place.index, place.mig).replace(" ", "-"),
            "state_of": state_of,
            "zip": zip,
            "has_history": has_history,
            "version": __version__,
            "static": lambda name: f"/static/{name}?v={STATIC_VERSION}",
        }
        for name in environment.list_templates():  # compiled now, while no pod waits
            environment.get_template(name)

    async def page(self, request: web.Request, template: str, **values: Any) -> web.Response:
        parts = self._environment.get_template(f"{template}.html").generate(url=request.rel_url, **values)
        text = "".join([part async for part in paced(parts)])
        response = web.Response(body=text.encode(errors="replace"), content_type="text/html", charset="utf-8")
        response.enable_compression()
        return response
