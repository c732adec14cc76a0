"""As light an HTTP client as can be, because it shares the cores with the server."""

import asyncio
import json


async def send(port: int, route: str, body: object) -> None:
    """`route` is a method and a path."""
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    data = json.dumps(body)
    head = f"Host: localhost\r\nConnection: close\r\nContent-Length: {len(data)}"
    writer.write(f"{route} HTTP/1.1\r\n{head}\r\n\r\n{data}".encode())
    reply = await reader.read()
    writer.close()
    if not reply.startswith(b"HTTP/1.1 200"):
        raise RuntimeError(reply)
