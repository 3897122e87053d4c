"""Every page and endpoint, with seeded nonsense for its parameters, cookies and headers."""

import random
import re
from urllib.parse import quote

from yarl import URL

from gpupool.portal.api import ENDPOINTS
from tests.fuzz.mutation import NUMBERS, TEXTS

WORDS = [quote(str(each)[:300], safe="", errors="surrogatepass") for each in (*TEXTS, *NUMBERS)] + [
    "%ff",
    "%",
]
FIELDS = sorted(
    {"next", *(field for each in ENDPOINTS for field in each.question_type.__struct_encode_fields__)}
)


async def test_no_request_fails_inside_the_portal(portal, client, caplog):
    rng = random.Random(0)
    routes = [route for route in portal.app.router.routes() if route.method != "HEAD"]
    routes = [route for route in routes if not route.resource.canonical.startswith("/static")]
    for route in routes * 10:
        path = re.sub(r"\{\w+\}", lambda _: rng.choice(WORDS), route.resource.canonical)
        query = "&".join(f"{field}={rng.choice(WORDS)}" for field in rng.sample(FIELDS, rng.randint(0, 2)))
        headers = {name: rng.choice(WORDS) for name in ("Origin", "If-None-Match", "Accept")}
        headers |= portal.bearer if rng.random() < 0.8 else {"Cookie": f"gpupool_session={rng.choice(WORDS)}"}
        url = URL(f"{path}?{query}", encoded=True)
        async with client.request(route.method, url, headers=headers, allow_redirects=False) as response:
            await response.read()
            assert response.status != 500, url
    assert "Traceback" not in caplog.text
