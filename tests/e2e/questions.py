"""Asks servers through grpcurl."""

import json


def rpc(server, method, service="Query", **request):
    name = f"probe.v1.{service}Service/{method}"
    done = server.grpcurl(server.certs, name, flags=["-d", json.dumps(request)])
    assert done.returncode == 0, done.stderr
    return done.stdout


def pages(servers, method, key, **request):
    """Each page from the next server."""
    items, token = [], ""
    for turn in range(1000):
        page = json.loads(rpc(servers[turn % len(servers)], method, page_token=token, **request))
        assert len(page.get(key, [])) <= request["page_size"]
        items += page.get(key, [])
        token = page.get("next_page_token")
        if page.get("last_page") or not token:
            return items
    raise AssertionError("the pages do not end")
