"""An upgrade as docs/operations.md describes it, under single publishes of which none is ever repeated."""

import http.client
import json
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from benchmarks.rig import say
from tests.support import gateways, next_release
from tests.support.basics import free_port

CLIENTS = 4


class Upgrade:
    def __init__(self, site, receiver):
        self._site, self._service, self._hook = site, site.service, receiver.hook()
        self._customer = self._service.customer()
        self._customer.endpoint(self._hook.url)
        self._accepted, self._lost, self._slowest = [], [], 0

    def _servers(self, without=None):
        return "".join(f"server {url.removeprefix('http://')};" for url in self._site.urls if url != without)

    def _publish(self, port, done):
        headers = {"Authorization": f"Bearer {self._service.platform.token}"}
        while not done.wait(0.05):
            event, started = self._customer.event(), time.monotonic()
            try:
                with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=30)) as connection:
                    connection.request("POST", "/api/v1/platform/events", json.dumps({"events": [event]}), headers)
                    status = connection.getresponse().status
            except (OSError, http.client.HTTPException) as error:
                status = repr(error)
            self._accepted.append(event["id"]) if status == 202 else self._lost.append(status)
            self._slowest = max(self._slowest, time.monotonic() - started)

    def run(self):
        site, folder, done = self._site, self._service.folder / "next", threading.Event()
        release = next_release.build(folder)
        # nginx must not hide a failure by trying the other server.
        location = "location / { proxy_pass http://webhooks; proxy_next_upstream off; }"
        proxy = gateways.Proxy(folder, free_port(), self._servers(), location)
        with ThreadPoolExecutor(CLIENTS) as pool:
            clients = [pool.submit(self._publish, proxy.port, done) for _ in range(CLIENTS)]
            try:
                say("the next release's migration adds a column to every table, and an index")
                assert self._service.start("migrate", environment=release).wait(120) == 0
                site.environment = release
                say("each process is restarted in turn, as the next release")
                for url, process in site.webs.items():
                    proxy.reload(self._servers(without=url))
                    _stop(process)
                    site.webs[url] = site.start_web(url)
                    proxy.reload(self._servers())
                for index, process in enumerate(site.workers):
                    _stop(process)
                    site.workers[index] = site.start_worker()
                    self._service.wait_for_workers(len(site.workers))
            finally:
                done.set()
        proxy.stop()
        for client in clients:
            client.result()

    def verdicts(self):
        index = f"SELECT 1 FROM pg_index WHERE indisvalid AND indexrelid = to_regclass('{next_release.INDEX}')"
        requests, causes = len(self._accepted) + len(self._lost), set(self._lost) or ""
        return {
            f"{len(self._lost)} of {requests:,} requests failed during the upgrade {causes}": not self._lost,
            f"their events arrived, and the slowest took {self._slowest:.1f} s": {*self._accepted}
            <= {*self._hook.event_ids},
            "the new index is there": bool(self._service.sql(index)),
        }


def _stop(process):
    process.send_signal(signal.SIGTERM)
    assert process.wait(60) == 0
