"""Gives a repeated submission of a form, as from a double click, the first one's result on any worker."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

from aiohttp import web

from gateway.admin.console import results
from gateway.admin.console.context import Context, Form
from gateway.state.store import StateError

LOCK_TTL_SECONDS = 60  # A worker that exits during a change delays the repeated submission this long.
REPLAY_TTL_SECONDS = 10  # Short, because the access that a result reports can change.
POLL_INTERVAL_SECONDS = 0.05


async def submit_and_redirect(
    context: Context, form: Form, submit: Callable[[], Awaitable[results.Result]]
) -> web.Response:
    # Shielded, because the second click of a double click closes the connection of the first.
    result = await context.gateway.services.run_shielded(_submit_once(context, form, submit))
    return await results.redirect_with_result(context, result)


async def _submit_once(
    context: Context, form: Form, submit: Callable[[], Awaitable[results.Result]]
) -> results.Result:
    """Return the result of `submit`, or that of an identical submission which is running or has just ended.

    Each rendered form has a random `form_id` field, so the same change from a newer page is not identical.
    """
    key = ascii((context.request.raw_path, list(form.items())))
    with suppress(StateError):  # A denial must be attempted even if the store rejects writes.
        while not await context.store.used_tokens.add(key, "running", LOCK_TTL_SECONDS):  # noqa: ASYNC110  The holder may be another process.
            await asyncio.sleep(POLL_INTERVAL_SECONDS)
    try:
        if result := await context.try_read_store(results.find_result(context, key)):
            return result
        result = await submit()
        with suppress(StateError):
            await results.save_result(context, key, result, REPLAY_TTL_SECONDS)
        return result
    finally:
        with suppress(StateError):
            await context.store.used_tokens.pop(key)
