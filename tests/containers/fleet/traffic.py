"""Steady traffic, spread over the gateways in turn as by a balancer, with a record of every request."""

import asyncio
import itertools
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import aiohttp

NO_ANSWER = 0
# It stops by itself after this long, whatever becomes of the run.
LONGEST_RUN = 1800


@dataclass(frozen=True)
class Client:
    limit: str
    name: str
    per_second: float
    shard: int


@dataclass(frozen=True)
class Request:
    client: Client
    sent: float
    answered: float
    status: int


class Traffic:
    def __init__(self, addresses: list[str]) -> None:
        self.addresses = addresses
        self.requests: list[Request] = []
        self.resting: set[int] = set()
        self.end = time.monotonic() + LONGEST_RUN
        self.threads: list[threading.Thread] = []

    def add(self, clients: list[Client]) -> None:
        """They send in the background until `stop`."""
        self.threads.append(threading.Thread(target=asyncio.run, args=[self.send_all(clients)]))
        self.threads[-1].start()

    def send(self, client: Client, count: int) -> int:
        """Sends so many requests now, and says how many were served."""
        asyncio.run(self.send_all([client], count))
        return [request.status for request in self.requests if request.client == client][-count:].count(200)

    @contextmanager
    def without(self, gateway: int) -> Iterator[None]:
        """Sends a gateway nothing new meanwhile. The pause is a stopping pod's."""
        self.resting.add(gateway)
        time.sleep(0.5)
        yield
        self.resting.remove(gateway)

    def stop(self) -> None:
        self.end = 0
        for thread in self.threads:
            thread.join()

    async def send_all(self, clients: list[Client], count: int | None = None) -> None:
        connections, timeout = aiohttp.TCPConnector(limit=0), aiohttp.ClientTimeout(total=30)
        async with aiohttp.ClientSession(connector=connections, timeout=timeout) as session:
            await asyncio.gather(*(self.keep_sending(session, client, count) for client in clients))

    async def keep_sending(self, session: aiohttp.ClientSession, client: Client, count: int | None) -> None:
        """By the clock, and not by the answers, so that a slow gateway gets no fewer requests."""
        turns = (turn for turn in itertools.cycle(range(len(self.addresses))) if turn not in self.resting)
        start, pending = time.monotonic(), set()
        for number in itertools.islice(itertools.count(), count):
            await asyncio.sleep(start + number / client.per_second - time.monotonic())
            if time.monotonic() > self.end:
                break
            task = asyncio.create_task(self.ask(session, client, next(turns)))
            pending.add(task)
            task.add_done_callback(pending.discard)
        await asyncio.gather(*pending)

    async def ask(self, session: aiohttp.ClientSession, client: Client, gateway: int) -> None:
        url, sent = f"http://{self.addresses[gateway]}:8080/{client.limit}", time.monotonic()
        try:
            # aiohttp would send a GET again on a broken connection, and so hide that.
            async with session.post(url, headers={"client": client.name}) as response:
                await response.read()
                status = response.status
        except (aiohttp.ClientError, asyncio.TimeoutError):
            status = NO_ANSWER
        self.requests.append(Request(client, sent, time.monotonic(), status))
